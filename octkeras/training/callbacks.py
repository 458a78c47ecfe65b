"""`callbacks=` and --tensorboard: the caller's Keras callbacks, which each stage that Keras trains is given."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..support.errors import UserError

_given: ContextVar[Sequence[Any]] = ContextVar("given", default=())
_logs: ContextVar[Path | None] = ContextVar("logs", default=None)


def check(callbacks: Any, tensorboard: bool) -> None:
    """Refuse what is no list of callbacks, and those that would undo what the recipe and the run's folder say."""
    if tensorboard and not find_spec("tensorboard"):
        raise UserError("--tensorboard needs TensorBoard. Install octkeras with its `tensorboard` extra.")
    if not callbacks:
        return
    from keras.callbacks import BackupAndRestore, Callback, LearningRateScheduler, ReduceLROnPlateau

    if not isinstance(callbacks, Sequence) or not all(isinstance(each, Callback) for each in callbacks):
        raise UserError("`callbacks` takes a list of Keras callbacks, as in [keras.callbacks.CSVLogger('log.csv')].")
    for each in callbacks:
        if isinstance(each, LearningRateScheduler | ReduceLROnPlateau):
            raise UserError(
                f"The recipe sets each epoch's learning rate, and would overrule {type(each).__name__}. "
                'Use settings={"stages.last.schedule.kind": "plateau"}, or "step" or "cosine".'
            )
        if isinstance(each, BackupAndRestore):
            raise UserError("A stopped run continues when it is started again. Leave out BackupAndRestore.")


@contextmanager
def using(callbacks: Sequence[Any], logs: Path | None) -> Iterator[None]:
    """A block whose stages get these callbacks, and write TensorBoard's logs under `logs` unless that is None."""
    given, folder = _given.set(callbacks), _logs.set(logs)
    try:
        yield
    finally:
        _given.reset(given)
        _logs.reset(folder)


@contextmanager
def logged_as(name: str) -> Iterator[None]:
    """A block, such as a trial or a fold, whose logs get a folder of this name."""
    logs = _logs.get()
    with using(_given.get(), logs and logs / name):
        yield


def for_stage(position: int, refit: bool) -> list[Any]:
    """The callbacks for the stage at this position. With `refit`, it is being repeated on all the data."""
    from keras.callbacks import TensorBoard

    logs, name = _logs.get(), f"stage-{position}{'-all-data' if refit else ''}"
    return [*_given.get(), *([TensorBoard(str(logs / name), write_graph=False)] if logs else [])]
