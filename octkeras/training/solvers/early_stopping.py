"""Early stopping, the learning-rate schedule, and which epoch to keep.

All three follow from the epochs' figures alone, so a resumed fit recovers them by recording those figures again.
"""

import math
from collections.abc import Sequence

from ...recipe import Stage
from ...tasks.task import Wording
from .solver import Row

_PACE_EPOCHS = 3


def averaged_epochs(stage: Stage, epochs: int) -> range:
    """Which of so many epochs a stage averages. Empty with a patience, since the last is then not known."""
    count = 0 if stage.patience else math.ceil(round(stage.average * epochs, 6))
    return range(epochs - count + 1, epochs + 1)


class EarlyStopping:
    """From each epoch's figures, to the next learning rate, whether to stop, and the epoch to keep."""

    def __init__(
        self, stage: Stage, continues: bool = False, to_beat: float | None = None, rates: Sequence[float] | None = None
    ) -> None:
        self.stage = stage
        self.continues = continues  # the model as it comes is epoch 0, and is kept unless an epoch betters it
        self._to_beat = to_beat  # the best trial's score
        self._rates = rates  # of an earlier fit, to be repeated with no validation data
        self.rows: list[Row] = []
        self.kept: Row | None = None
        self.status = "ok"
        self._rate = stage.learning_rate
        self._best_watched = math.inf
        self._epochs_without_gain = self._plateau = 0

    @property
    def epoch(self) -> int:
        """How many epochs are done."""
        return self.rows[-1]["epoch"] if self.rows else 0

    @property
    def learning_rate(self) -> float:
        """The rate of the next epoch."""
        return self._rates[self.epoch] if self._rates and not self.finished else self._rate

    @property
    def finished(self) -> bool:
        """Whether no epoch is to follow."""
        if self._rates is not None:
            return self.epoch >= len(self._rates) or self.status != "ok"
        out_of_patience = self.stage.patience is not None and self._epochs_without_gain >= self.stage.patience
        return self.epoch >= self.stage.epochs or out_of_patience or self.status != "ok"

    @property
    def averaged(self) -> range:
        """The epochs whose weights are averaged. The last one's figures are those of the mean."""
        return averaged_epochs(self.stage, self.stage.epochs if self._rates is None else len(self._rates))

    @property
    def next_decides(self) -> bool:
        """Whether the next epoch's validation figures can change a rate, the epoch to keep, or a trial's score."""
        only_the_last = self.averaged and not self.continues and self.stage.schedule.kind != "plateau"
        return not only_the_last or self.epoch + 1 == self.averaged[-1]

    def record(self, figures: Row) -> bool:
        """Take in an epoch's figures. True if it is now the epoch to keep."""
        epoch = 0 if self.continues and not self.rows else self.epoch + 1
        row = {**figures, "epoch": epoch, "learning_rate": self.learning_rate if epoch else None}
        self.rows.append(row)
        if not all(math.isfinite(value) for value in figures.values() if value is not None):
            self.status = "diverged"
            return False
        if self._rates is None:
            self._follow_schedule(row)
        is_candidate = not self.averaged or epoch in (0, self.averaged[-1])
        if is_candidate and (self._rates is not None or self._is_best(row)):
            self.kept = row
        if self._should_prune():
            self.status = "stopped"
        return self.kept is row

    def cut_short(self) -> bool:
        """Take in that no epoch follows. True if a callback has cut averaging short, and the latest epoch is kept."""
        if self.finished or not self.averaged or not (self._rates is not None or self._is_best(self.rows[-1])):
            return False
        self.kept = self.rows[-1]
        return True

    def describe(self, wording: Wording) -> str:
        """The latest epoch, as a line for the terminal."""
        row = self.rows[-1]
        text = f"Epoch {row['epoch']}/{self.stage.epochs}: loss {row['loss']:.3f}"
        if "score" in row:
            text += f", validation {wording.loss} {row['score']:.3f}, {wording.accuracy} {row['val_accuracy']:.1%}"
        return text + (" (best so far)" if self.kept is row and not self.averaged else "")

    def _watched(self, row: Row) -> float:
        return row["score"] if self.stage.monitor == "loss" else -row["val_accuracy"]

    def _is_best(self, row: Row) -> bool:
        if self.kept is None:
            return True
        start = self.rows[0]
        if self.continues and (row["score"] > start["score"] or row["val_accuracy"] < start["val_accuracy"]):
            return False
        return (self._watched(row), row["score"]) < (self._watched(self.kept), self.kept["score"])

    def _follow_schedule(self, row: Row) -> None:
        gained = self._watched(row) < self._best_watched - self.stage.min_gain
        self._best_watched = self._watched(row) if gained else self._best_watched
        self._epochs_without_gain = 0 if gained else self._epochs_without_gain + 1
        self._plateau = 0 if gained else self._plateau + 1
        schedule = self.stage.schedule
        if schedule.kind == "cosine":
            share = (1 + math.cos(math.pi * row["epoch"] / self.stage.epochs)) / 2
            self._rate = max(self.stage.learning_rate * share, min(schedule.floor, self._rate))
        on_step = schedule.kind == "step" and row["epoch"] and row["epoch"] % schedule.epochs == 0
        if on_step or (schedule.kind == "plateau" and self._plateau >= schedule.epochs):
            self._rate = max(self._rate * schedule.factor, min(schedule.floor, self._rate))
            self._plateau = 0

    def _should_prune(self) -> bool:
        """Whether the best trial is out of reach even at the pace of the last epochs, which seldom rises."""
        if self._to_beat is None or self.epoch <= _PACE_EPOCHS or self.finished or self.averaged:
            return False
        scores = [row["score"] for row in self.rows if row["epoch"]]
        pace = (min(scores[:-_PACE_EPOCHS]) - min(scores)) / _PACE_EPOCHS
        return min(scores) - pace * (self.stage.epochs - self.epoch) > self._to_beat
