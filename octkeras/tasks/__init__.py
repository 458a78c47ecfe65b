"""The kinds of target: one class a scan, or several findings. Needs only NumPy."""
