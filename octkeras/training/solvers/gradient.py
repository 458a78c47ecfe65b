"""Gradient descent on the head, the backbone's top or every layer. Its Keras loop is in gradient_descent.py."""

from collections.abc import Iterator, Sequence

from ...recipe import NO_BATCH_NORM_DIVISOR, OPTIMIZER_NAMES, Stage
from ...support.wording import counted
from ...tasks.task import Wording
from .early_stopping import averaged_epochs
from .solver import Problem, Row, Solution, Solver

_TRAINED = {"head": "the head alone", "top": "the head and the top of the backbone", "all": "all layers"}


class Gradient(Solver):
    """Trains a stage in epochs, and keeps the weights of the best one or the mean of the last ones."""

    name, noun = "gradient", "network"
    iterative, cross_validates = True, False
    settings = tuple(Stage.model_fields)

    def solve(self, problem: Problem) -> Solution:
        from .gradient_descent import train

        return train(problem)

    def describe(self, stage: Stage, history: Sequence[Row], refitted: bool, wording: Wording) -> Iterator[str]:
        loss = f"focal loss (gamma {stage.loss.gamma:g})" if stage.loss.gamma else wording.training_loss
        if stage.loss.beta:
            loss = f"class-balanced (beta {stage.loss.beta:g}) {loss}"
        if stage.smoothing:
            loss += f" (label smoothing {stage.smoothing:g})"
        details = [f"learning rate {stage.learning_rate:.3g}", f"batch size {stage.batch_size}"]
        if stage.momentum and stage.optimizer == "sgd":
            details.append(f"momentum {stage.momentum:g}")
        if stage.l2:
            details.append(f"L2 penalty {stage.l2:.3g}{' on the head' if stage.l2_on == 'head' else ''}")
        epochs = max((row["epoch"] for row in history), default=0)
        length = counted(epochs, "epoch") if epochs else f"at most {counted(stage.epochs, 'epoch')}"
        optimizer = f"{OPTIMIZER_NAMES[stage.optimizer]} ({', '.join(details)})"
        yield f"trained {_TRAINED[stage.trainable]} for {length} on {loss} with {optimizer}."
        if not averaged_epochs(stage, stage.epochs) or _kept_epoch(history) == 0:
            yield _kept(stage, history, refitted)

    def supplement(self, stage: Stage) -> Iterator[str]:
        if stage.trainable != "head" and stage.batch_norm == "frozen":
            yield "Any batch normalization in the backbone stayed frozen."
        yield from _rates(stage)
        if (averaged := len(averaged_epochs(stage, stage.epochs))) > 1:
            yield f"The weights after each of the last {averaged} epochs were averaged."


def _rates(stage: Stage) -> Iterator[str]:
    schedule = stage.schedule
    if schedule.warmup:
        yield f"The learning rate rose linearly over the first {schedule.warmup:.0%} of the steps."
    if schedule.kind == "cosine":
        yield "From epoch to epoch the learning rate fell along a cosine."
    elif schedule.kind != "constant":
        when = "after every" if schedule.kind == "step" else "after each plateau of"
        period = counted(schedule.epochs, "epoch")
        yield f"The schedule multiplied the learning rate by {schedule.factor:g} {when} {period}."
    if stage.layer_decay < 1 and stage.trainable != "head":
        yield f"Earlier layers had smaller rates, down to {stage.layer_decay:g} times the last one's."
    if stage.weight_scale and stage.trainable != "head":
        yield (
            "A backbone's rates were multiplied by the median root mean square of its trained kernels, "
            f"divided by {stage.weight_scale:g}, and by {NO_BATCH_NORM_DIVISOR} more if it had no batch normalization."
        )


def _kept_epoch(rows: Sequence[Row]) -> int | None:
    return next((row["epoch"] for row in rows if row.get("kept")), None)


def _kept(stage: Stage, rows: Sequence[Row], refitted: bool) -> str:
    patience = f", with a patience of {counted(stage.patience, 'epoch')}" if stage.patience else ""
    if refitted:
        return (
            f"Validation {stage.monitor} chose the epoch{patience}; the final model repeated as many on all the data."
        )
    epoch = _kept_epoch(rows)
    if epoch == 0:
        return f"No epoch was better on validation data{patience}, so the model stayed as it was before this stage."
    return f"The weights of best validation {stage.monitor} were kept{f' (epoch {epoch})' if epoch else ''}{patience}."
