"""The papers' layers, for a model of your own. After this import, `keras.saving.load_model` knows all of ours."""

from .models.layers import register_layers
from .models.layers.cbam import CBAM
from .models.layers.srn_block import SRNBlock

__all__ = ["CBAM", "SRNBlock"]

register_layers()
