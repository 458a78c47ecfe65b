"""The inputs and the heat map files of `predict`."""
