"""Our own Keras layers.

One that a stored model may hold is registered in the package "octkeras". It is translated to ONNX by its method
`to_onnx(graph, *inputs)`, or else by tracing its `call`.
"""

import importlib
import pkgutil

from ...support.errors import BadValue

BN_MOMENTUM = 0.9  # Keras's 0.99 leaves the moving statistics far behind on a small data set
BN_EPSILON = 1e-5  # PyTorch's
LN_EPSILON = 1e-6  # timm's, in transformers and in ConvNeXt


def require_counts(layer: str, **arguments: object) -> None:
    """Refuse a layer's arguments unless each is a whole number of 1 or more."""
    for name, value in arguments.items():
        if not isinstance(value, int) or value < 1:
            raise BadValue(f"{layer}'s `{name}` must be an int of 1 or more, not {value!r:.60}.")


def register_layers() -> None:
    """Import every module of this folder, and the loss, so that Keras can load a model that holds them."""
    importlib.import_module("..losses", __name__)
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
