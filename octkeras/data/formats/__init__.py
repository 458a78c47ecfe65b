"""A module for each file format. `registry.py` says which one reads a file."""
