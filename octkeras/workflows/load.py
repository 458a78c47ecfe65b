"""Opening a run from Python."""

from pathlib import Path

from ..run import Run


def load(path: str | Path) -> Run:
    """Open a run folder. After this, `keras.saving.load_model` knows our layers."""
    run = Run(path)
    from ..models import builders  # noqa: F401 (importing it registers them)

    return run
