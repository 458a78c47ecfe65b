"""From a folder of retinal OCT scans to a tuned classifier and a figure that survives peer review.

Each command is a function here, beside the pieces for your own Keras code. They are imported on first use, so that
`import octkeras` is instant.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .support import telemetry  # noqa: F401 (before any library that it silences)
from .support.errors import UserError

if TYPE_CHECKING:
    from .classifier import Classifier
    from .commands.adapt import adapt
    from .commands.audit import audit
    from .commands.cache import cache
    from .commands.compare import compare
    from .commands.datasets import datasets
    from .commands.embed import embed
    from .commands.evaluate import evaluate
    from .commands.experiment import experiment
    from .commands.explain import explain
    from .commands.export import export
    from .commands.finetune import finetune
    from .commands.label import label
    from .commands.list import list  # noqa: F401 (not in __all__, where it would hide the built-in)
    from .commands.load import load
    from .commands.predict import predict
    from .commands.prepare import prepare
    from .commands.serve import serve
    from .commands.suggest import suggest
    from .commands.train import train
    from .commands.tune import tune
    from .commands.weights import weights
    from .hypermodel import HyperModel
    from .runs.run import Run
    from .search.oracle import Oracle

__version__ = "0.3.0"
__all__ = [
    "Classifier",
    "HyperModel",
    "Oracle",
    "Run",
    "UserError",
    "adapt",
    "audit",
    "cache",
    "compare",
    "datasets",
    "embed",
    "evaluate",
    "experiment",
    "explain",
    "export",
    "finetune",
    "label",
    "load",
    "predict",
    "prepare",
    "serve",
    "suggest",
    "train",
    "tune",
    "weights",
]

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow's start-up notes would bury our own
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX's memory growth
# NumPy and SciPy each bring an OpenBLAS, whose idle threads spin for 2 ** N cycles and keep the other's from the cores.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")

_CLASSES = {"Classifier": ".classifier", "HyperModel": ".hypermodel", "Oracle": ".search.oracle", "Run": ".runs.run"}
_MODULES = ("applications", "layers", "losses")

if sys.modules.get("keras"):  # it has cost its seconds already, and `load_model` needs to know our layers
    import_module(".layers", __name__)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name not in (*__all__, "list"):
        raise AttributeError(f"module 'octkeras' has no attribute '{name}'")
    return getattr(import_module(_CLASSES.get(name, f".commands.{name}"), __name__), name)


def __dir__() -> Any:
    return [*__all__, "list"]
