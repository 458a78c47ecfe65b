"""The kinds of target: one class or one grade a scan, several findings, or a number. Needs only NumPy."""
