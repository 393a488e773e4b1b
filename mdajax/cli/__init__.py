"""The command line: flags, process-wide settings and exit codes."""
