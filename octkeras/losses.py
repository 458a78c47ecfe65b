"""The loss of M2LC-Net, for a model of your own. After this import, `keras.saving.load_model` knows our layers too."""

from .models.layers import register_layers
from .models.losses import ClassBalancedFocal

__all__ = ["ClassBalancedFocal"]

register_layers()
