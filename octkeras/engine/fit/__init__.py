"""From a `Job` to a stored run: the search, the final model, its thresholds and its record."""
