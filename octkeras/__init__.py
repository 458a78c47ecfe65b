"""From a folder of retinal OCT scans to a tuned classifier and a figure that survives peer review.

Each command is a function here. They are imported on first use, so that `import octkeras` is instant.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import telemetry  # noqa: F401 (before any library that it silences)
from .errors import UserError

if TYPE_CHECKING:
    from .run import Run
    from .workflows.audit import audit
    from .workflows.cache import cache
    from .workflows.compare import compare
    from .workflows.evaluate import evaluate
    from .workflows.experiment import experiment
    from .workflows.export import export
    from .workflows.finetune import finetune
    from .workflows.list import list  # noqa: F401 (not in __all__, where it would hide the built-in)
    from .workflows.load import load
    from .workflows.predict import predict
    from .workflows.train import train
    from .workflows.tune import tune
    from .workflows.weights import weights

__version__ = "0.1.0"
__all__ = [
    "Run",
    "UserError",
    "audit",
    "cache",
    "compare",
    "evaluate",
    "experiment",
    "export",
    "finetune",
    "load",
    "predict",
    "train",
    "tune",
    "weights",
]

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow's start-up notes would bury our own
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX's memory growth


def __getattr__(name: str) -> Any:
    if name not in (*__all__, "list"):
        raise AttributeError(f"module 'octkeras' has no attribute '{name}'")
    return getattr(import_module(".run" if name == "Run" else f".workflows.{name}", __name__), name)


def __dir__() -> Any:
    return [*__all__, "list"]
