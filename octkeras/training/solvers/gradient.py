"""Gradient descent on the head, the backbone's top or every layer. Its Keras loop is in gradient_descent.py."""

from collections.abc import Iterator, Sequence

from ...recipe import Stage
from ...support.wording import counted
from .solver import Problem, Row, Solution, Solver

_TRAINED = {"head": "the head alone", "top": "the head and the top of the backbone", "all": "all layers"}
_OPTIMIZERS = {"adam": "Adam", "rmsprop": "RMSprop", "sgd": "SGD", "adadelta": "Adadelta"}


class Gradient(Solver):
    name, noun = "gradient", "network"
    iterative, cross_validates = True, False
    settings = tuple(Stage.model_fields)

    def solve(self, problem: Problem) -> Solution:
        from .gradient_descent import train

        return train(problem)

    def describe(self, stage: Stage, history: Sequence[Row], refitted: bool) -> Iterator[str]:
        loss = f"focal loss (gamma {stage.loss.gamma:g})" if stage.loss.gamma else "cross-entropy"
        if stage.loss.beta:
            loss = f"class-balanced (beta {stage.loss.beta:g}) {loss}"
        details = [f"learning rate {stage.learning_rate:.3g}", f"batch size {stage.batch_size}"]
        if stage.momentum and stage.optimizer == "sgd":
            details.append(f"momentum {stage.momentum:g}")
        if stage.l2:
            details.append(f"L2 penalty {stage.l2:.3g}{' on the head' if stage.l2_on == 'head' else ''}")
        epochs = sum(1 for row in history if row["epoch"])
        length = counted(epochs, "epoch") if epochs else f"at most {counted(stage.epochs, 'epoch')}"
        optimizer = f"{_OPTIMIZERS[stage.optimizer]} ({', '.join(details)})"
        yield f"trained {_TRAINED[stage.trainable]} for {length} on {loss} with {optimizer}."
        if stage.trainable != "head" and stage.batch_norm == "frozen":
            yield "Any batch normalization in the backbone stayed frozen."
        if stage.schedule.kind != "constant":
            when = "after every" if stage.schedule.kind == "step" else "after each plateau of"
            period = counted(stage.schedule.epochs, "epoch")
            yield f"The schedule multiplied the learning rate by {stage.schedule.factor:g} {when} {period}."
        yield _kept(stage, history, refitted)


def _kept(stage: Stage, rows: Sequence[Row], refitted: bool) -> str:
    patience = f", with a patience of {counted(stage.patience, 'epoch')}" if stage.patience else ""
    if refitted:
        return (
            f"Validation {stage.monitor} chose the epoch{patience}; the final model repeated as many on all the data."
        )
    epoch = next((row["epoch"] for row in rows if row.get("kept")), None)
    if epoch == 0:
        return f"No epoch was better on validation data{patience}, so the model stayed as it was before this stage."
    return f"The weights of best validation {stage.monitor} were kept{f' (epoch {epoch})' if epoch else ''}{patience}."
