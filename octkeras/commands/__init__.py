"""One module for each command. These functions are the Python API."""
