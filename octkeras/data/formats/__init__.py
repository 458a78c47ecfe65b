"""A module for each file format. `table.py` says which one reads a file."""
