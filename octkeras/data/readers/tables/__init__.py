"""Label tables, from their bytes to cases."""
