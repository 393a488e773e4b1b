"""Tables of runs: what to run for each cell, and the tables and plots made of the results."""
