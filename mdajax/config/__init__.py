"""The config: its fields, its files, and the parts that it chooses by name."""
