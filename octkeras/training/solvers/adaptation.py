"""From a finished model and another site's labels, to its adapted head. The earlier scans are not needed."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...evaluation.gain import paired_gain
from ...recipe import Recipe, Stage
from ...support.errors import UserError
from ...tasks.task import Wording
from .probe import fit_ridge
from .solver import Problem, Row, Solution, Solver

# Each method is a ridge classifier. What it reads: the features, and the earlier logits, as the length of each part.
_METHODS = {"joining": (1.0, 1.5), "recalibrating": (0.0, 1.0), "training afresh": (1.0, 0.0)}
_PREFERRED = "joining"


class Adaptation(Solver):
    """Fits ridge classifiers on the features, the earlier logits and both, and keeps one by cross-validation."""

    name, noun = "adaptation", "ridge classifier"
    iterative, cross_validates = False, True
    settings = ()

    def solve(self, problem: Problem) -> Solution:
        from ...models.builders import EARLIER, ON_FEATURES, ON_LOGITS, standardized
        from ...models.network import head_logits

        cases, head, cv = problem.cases, problem.unfrozen.head, problem.cv
        earlier = head.get_layer(EARLIER)
        logits = head_logits(earlier, problem.unfrozen.features(cases))
        width, outputs = earlier.inputs[0].shape[-1], logits.shape[1]
        # The probe expects values with a mean square of 1.
        unit = np.r_[np.full(width, width**-0.5), np.full(outputs, 1 / (np.linalg.norm(logits.std(axis=0)) + 1e-6))]
        unit *= (width + outputs) ** 0.5
        scales, ridges = {}, {}
        for method, lengths in _METHODS.items():
            scales[method] = scale = (unit * np.repeat(lengths, (width, outputs))).astype(np.float32)

            def features(rows: Sequence[int], view: int, scale: np.ndarray = scale) -> Iterator[np.ndarray]:
                for x in problem.features(rows, view):
                    yield np.hstack([standardized(head, x), head_logits(earlier, [x])]) * scale

            ridges[method] = fit_ridge(features, problem.recipe.augment.fixed_views, cv)
        losses = {method: cv.task.log_losses(each.held_out, cv.targets) for method, each in ridges.items()}
        best = chosen_method(losses, cv.weights, cv.groups)
        rows = {
            method: {"epoch": 1, "method": method, "l2": each.penalty, **problem.figures(each.held_out)}
            for method, each in ridges.items()
        }
        kernel, own = ridges[best].kernel * scales[best][:, None], head.get_layer(ON_FEATURES)
        fitted = [(own.kernel, kernel[:width]), (own.bias, ridges[best].bias)]
        fitted.append((head.get_layer(ON_LOGITS).kernel, kernel[width:]))
        return Solution(fitted, cases, ridges[best].held_out, list(rows.values()), rows[best])

    def describe(self, stage: Stage, history: Sequence[Row], refitted: bool, wording: Wording) -> Iterator[str]:
        yield (
            "adapted that model, which had been trained on other data, with a ridge classifier on its frozen features "
            "(training afresh), on its logits (recalibrating) or on both (joining)."
        )
        for row in history:
            if row.get("kept"):
                yield f"Cross-validation by patient chose {row['method']}."

    def check(self, recipe: Recipe, position: int) -> None:
        raise UserError("This is the recipe of an adapted run. Train the first run, and then use `octkeras adapt`.")


def chosen_method(losses: dict[str, np.ndarray], weights: np.ndarray, patients: np.ndarray) -> str:
    """The method to keep, by each case's loss. With few labels the lowest is mostly luck, so it must win clearly."""
    best = min(losses, key=lambda method: weights @ losses[method])
    gain = paired_gain(losses[best], losses[_PREFERRED], weights, patients)
    return best if gain.value > gain.standard_error else _PREFERRED
