"""Opening a run from Python."""

from pathlib import Path

from ..models.layers import register_layers
from ..runs.run import Run


def load(path: str | Path) -> Run:
    """Open a run. After this, `keras.saving.load_model` knows our layers.

    Args:
        path: The run's folder.

    Returns:
        The run.

    Example:
        >>> model = octkeras.load("runs/mine").model()
    """
    run = Run(path)
    register_layers()
    return run
