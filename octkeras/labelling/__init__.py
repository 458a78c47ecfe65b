"""Active learning: which scans to ask for, the table that keeps the answers, and a session at the labelling page."""
