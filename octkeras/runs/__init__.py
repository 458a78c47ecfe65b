"""The run folder: its record, its reader and writer, its lock, migrations and pseudonyms."""
