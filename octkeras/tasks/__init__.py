"""The kinds of target: one class or one grade a scan, or several findings. Needs only NumPy."""
