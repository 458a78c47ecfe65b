"""What the report, methods.md, the model card and the terminal say of a model that reads patient records."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..evaluation.intervals import Interval
from ..runs.record import Record
from ..tasks.task import Task
from .numbers import bounds
from .wording import UNDEFINED, decimal, in_prose, percent, span

Block = Mapping[str, Any]  # of metrics.json
_NAMES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "quadratic_kappa": "Quadratic kappa",
    "log_loss": "Log-loss",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
}
_SHARES, _AMOUNTS = ("balanced_accuracy", "accuracy"), ("mae", "rmse")
HEADINGS = {
    "records": "Records alone",
    "image": "Image alone",
    "both": "Both",
    "over_image": "The records add",
    "over_records": "The image adds",
}


class Shown(NamedTuple):
    """A figure and its interval, as text."""

    value: str
    interval: str = ""

    def __str__(self) -> str:
        return self.value + (f" (95% CI {self.interval})" if self.interval else "")


def input_table(block: Block, task: Task) -> dict[str, dict[str, Shown]]:
    """From a block of metrics.json, to each metric's figures under the `HEADINGS`; empty with no covariates."""
    inputs = block.get("inputs", {})
    return {
        name: {heading: _shown(inputs[key][part], key, task) for part, heading in HEADINGS.items()}
        for key, name in _NAMES.items()
        if key in inputs
    }


def _shown(figure: Interval, key: str, task: Task) -> Shown:
    value, low, high = figure["value"], figure["low"], figure["high"]
    if value is None:
        return Shown(UNDEFINED)
    number = task.quantity if key in _AMOUNTS else None
    if "p" not in figure:
        if number:
            return Shown(number.text(value), bounds(figure, number))
        share = key in _SHARES
        return Shown(percent(value) if share else decimal(value), "" if low is None else span(figure, share))

    def signed(own: float) -> str:
        text = number.text(own, unit=False) if number else f"{100 * own:z.1f}" if key in _SHARES else decimal(own)
        return f"+{text}" if own > 0 else text

    unit = number.unit if number else "points" * (key in _SHARES)
    return Shown(
        f"{signed(value)} {unit}".strip(), "" if low is None or high is None else f"{signed(low)} to {signed(high)}"
    )


def what_records_add(block: Block, task: Task) -> Iterator[str]:
    """From a block of metrics.json, to sentences on the first metric of its `inputs`, if it has any."""
    if not (key := next((key for key in _NAMES if key in block.get("inputs", {})), None)):
        return
    figures = block["inputs"][key]
    records, image, both = (_shown(figures[part], key, task) for part in ("records", "image", "both"))
    yield f"{_NAMES[key]} was {records} from the records alone, {image} from the image alone, and {both} from both."
    for added, rival in (("records", "image"), ("image", "records")):
        if (gain := figures[f"over_{rival}"])["low"] is not None:
            outcome = "was a clear gain" if (gain["value"] < 0) == (key in _AMOUNTS) else "did harm"
            outcome = outcome if gain["low"] > 0 or gain["high"] < 0 else "made no clear difference"
            yield f"On the same cases, adding the {added} to the {rival} {outcome}: {_shown(gain, key, task)}."


def how_records_are_read(record: Record) -> Iterator[str]:
    """Sentences for methods.md and the model card, if the model reads records."""
    if not record.recipe or not record.recipe.covariates:
        return
    yield f"The model also read {in_prose(record.recipe.covariates)} from each patient's records."
    yield (
        "Numbers were standardized, with the mean for a missing one, and categories were one-hot encoded; a value that "
        "was missing for three patients or more had an indicator. The encoders were fitted inside each fold."
    )
    yield (
        "A linear layer on these columns was added to the output of the image's head. It was fitted on held-out "
        "outputs (stacking), with a cross-validated log-sum penalty on each column, and was kept only if it lowered "
        f"the out-of-fold {record.task.wording.loss}. Either that gain, or the gain of the records alone over "
        "guessing, had to exceed 1 + 20/n standard errors over the n patients."
    )
    yield from which_columns_count(record)


def which_columns_count(record: Record) -> Iterator[str]:
    """A sentence on the columns that a trained model's answers depend on."""
    if record.fusion:
        used = in_prose(record.fusion.used) if record.fusion.used else "no column, since none showed a clear gain"
        yield f"{'The final model' if record.folds else 'The model'} gave weight to {used}."
