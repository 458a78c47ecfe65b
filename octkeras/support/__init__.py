"""Plumbing with no knowledge of scans: files, the disk cache, the console, threads and the deadline."""
