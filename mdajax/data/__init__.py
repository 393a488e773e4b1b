"""Data sets: one reader for each source, and the order in which examples are seen."""
