"""Using a trained model: predictions, unfamiliar input, heat maps and export."""
