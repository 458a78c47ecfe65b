"""A model beside a grader's labels or another score on the same cases, in the form that the paired test takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..tasks.classes import Classes
from ..tasks.task import Labels
from .comparison import Scored
from .decisions import Policy
from .operating import check_screening
from .predictions import Predictions

_YES_OR_NO = Classes(("no", "yes"))


@dataclass(frozen=True)
class Contest:
    """The model's predictions and a column's, and the figures to compare them by."""

    model: Scored
    column: Scored
    metrics: Sequence[str]  # keys of metrics.json
    sought: str = ""  # of a question of yes or no: what yes means
    curve: np.ndarray | None = None  # there, the model's scores
    turned: bool = False  # the column's values run against the truth, and were reversed

    @property
    def has_both_kinds(self) -> bool:
        """Whether the truth is yes for some cases, and no for others."""
        return bool(self.model[0].targets.any(axis=0).all())


def sought_by(policy: Policy, positive: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """By name, masks of the classes to find: the `positive` ones, or the run's, or else each cut-off or disease."""
    task = policy.task
    if positive := check_screening(task, positive or policy.positive, 1):
        return {" or ".join(positive): task.targets([tuple(positive)])[0]}
    found = {f"{name} or worse": worse for name, worse in task.cutoffs().items()}
    found = found or {name: task.targets([(name,)])[0] for name in task.classes if name != policy.healthy}
    if not task.cutoffs() and len(found) > 1 and policy.healthy:
        found["any disease"] = ~task.targets([(policy.healthy,)])[0]
    return found


def against_labels(model: Scored, labels: Sequence[Labels], sought: dict[str, np.ndarray]) -> list[Contest]:
    """A grader's labels: the overall agreement with the truth, then each thing that is `sought`."""
    given, chosen = model[0], model[0].task.targets(labels)
    graded = Predictions(given.cases, given.task, chosen.astype(float)), Policy(given.task)
    overall = ["accuracy", "balanced_accuracy", "quadratic_kappa" if given.task.cutoffs() else "kappa"]
    each = (against_calls(model, chosen @ mask, name, mask) for name, mask in sought.items())
    return [Contest(model, graded, overall), *each]


def against_calls(model: Scored, called: np.ndarray, name: str, mask: np.ndarray) -> Contest:
    """A yes or a no for each case, against the model's own decision: by its screening threshold where that is one."""
    given, policy = model
    verdicts = given.verdicts(policy)
    screens = policy.screening_threshold is not None and (mask == policy.positive_columns).all()
    own = verdicts.screen_positive if screens else verdicts.chosen @ mask
    sides = _yes_or_no(given, mask, own), _yes_or_no(given, mask, called)
    return Contest(*sides, ["classes.yes.sensitivity", "classes.yes.specificity"], name, _scores(given, mask))


def against_scores(model: Scored, scores: np.ndarray, name: str, mask: np.ndarray) -> Contest:
    """Any score, taken in the direction that serves it better."""
    from scipy.stats import rankdata

    given, ranks = model[0], rankdata(scores) / (len(scores) + 1)
    present, curve = given.targets @ mask, _scores(given, mask)
    turned = bool(present.any() and not present.all() and ranks[present].mean() < ranks[~present].mean())
    sides = _yes_or_no(given, mask, curve), _yes_or_no(given, mask, 1 - ranks if turned else ranks)
    return Contest(*sides, ["classes.yes.auroc"], name, curve, turned)


def against_numbers(model: Scored, values: np.ndarray, may_share_unit: bool) -> Contest:
    """Another measurement of a regression's number. One that is far off its scale is compared only by correlation."""
    given, policy = model
    truth = given.targets[:, 0]
    turned = bool((values - values.mean()) @ truth < 0)
    on_scale = may_share_unit and not turned and np.median(np.abs(values - truth)) <= 2 * truth.std()
    measured = replace(given, probabilities=(-values if turned else values)[:, None])
    return Contest(
        model,
        (measured, policy),
        ["mae", "rmse", "bias", "correlation"] if on_scale else ["correlation"],
        turned=turned,
    )


def _scores(given: Predictions, mask: np.ndarray) -> np.ndarray:
    return given.task.any_of(given.probabilities[:, mask])


def _yes_or_no(given: Predictions, mask: np.ndarray, yes: np.ndarray) -> Scored:
    truth = given.targets @ mask
    cases = [replace(case, labels=("yes" if own else "no",)) for case, own in zip(given.cases, truth, strict=True)]
    return Predictions(cases, _YES_OR_NO, np.column_stack([1.0 - yes, yes])), Policy(_YES_OR_NO)
