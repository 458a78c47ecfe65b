"""From a command's arguments to a checked `Job`. Mistakes are refused here, before Keras starts."""
