"""One module for each family of backbones. None imports Keras until it builds, so that `list` stays quick."""
