"""Synthetic scans and photographs, for demonstrations and tests."""
