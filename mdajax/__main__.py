"""`python -m mdajax COMMAND`."""

import sys

from mdajax.cli.commands import main

if __name__ == "__main__":
    sys.exit(main())
