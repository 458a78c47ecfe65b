"""Runs on different images of the same eyes, such as scans and photographs, cut down to the eyes that all have."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..data.names import folded, loose_id
from ..support.errors import UserError
from .comparison import Scored
from .decisions import Policy
from .levels import at_level, needs_healthy
from .predictions import Predictions


def over_shared_eyes(runs: Sequence[Scored]) -> tuple[list[Scored], int]:
    """From predictions for single images: one for each shared eye, and how many eyes the runs label differently.

    Those eyes are left out, since a paired test needs one truth.
    """
    if len({frozenset(map(folded, predictions.classes)) for predictions, _ in runs}) > 1:
        raise UserError("These runs have different classes. Compare runs that predict the same label.")
    by_visit = all(any(case.visit for case in predictions.cases) for predictions, _ in runs)
    by_eye = [_by_eye(*run, by_visit) for run in runs]
    truths = defaultdict(list)
    for predictions, _ in by_eye:
        for case in predictions.cases:
            truths[case.id].append(frozenset(map(folded, case.labels or ())))
    shared = [eye for eye, labels in truths.items() if len(labels) == len(runs)]
    agreed = {eye for eye in shared if len(set(truths[eye])) == 1}
    if not agreed:
        raise UserError(
            "These runs were tested on no common eye with the same label. Train each with --folds, which tests every "
            "eye, on data with the same `patient` and `eye` ids."
        )
    kept = [
        (predictions.subset([row for row, case in enumerate(predictions.cases) if case.id in agreed]), policy)
        for predictions, policy in by_eye
    ]
    return kept, len(shared) - len(agreed)


def _by_eye(predictions: Predictions, policy: Policy, by_visit: bool) -> Scored:
    known = predictions.subset([row for row, case in enumerate(predictions.cases) if case.patient and case.eye])
    if not known.cases:
        raise UserError(
            "Scans and photographs are compared eye by eye, and the predictions.csv of one run names no eyes. "
            "Train it again on data with `patient` and `eye` ids."
        )
    cases = [replace(c, patient=loose_id(str(c.patient)), visit=c.visit if by_visit else None) for c in known.cases]
    known = replace(known, cases=cases)
    if policy.healthy is None and needs_healthy(known.cases, "eye", policy):
        raise UserError(
            "To decide an eye from several images, a run must know its healthy class. "
            "Train it again with --healthy CLASS, or with --order."
        )
    eyes = at_level(known, "eye", policy)
    named = [
        replace(c, id=" ".join(filter(None, (c.patient, c.eye, c.visit)))) for c in eyes.cases
    ]  # alike in all runs
    return replace(eyes, cases=named), policy
