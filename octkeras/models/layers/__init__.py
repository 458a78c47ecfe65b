"""Our own Keras layers.

One that a stored model may hold is registered in the package "octkeras". It is translated to ONNX by its method
`to_onnx(graph, *inputs)`, or else by tracing its `call`.
"""

import importlib
import pkgutil

BN_MOMENTUM = 0.9  # Keras's 0.99 leaves the moving statistics far behind on a small data set
BN_EPSILON = 1e-5  # PyTorch's
LN_EPSILON = 1e-6  # timm's, in transformers and in ConvNeXt


def register_layers() -> None:
    """Import every module of this folder, so that Keras can load a model that holds their layers."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
