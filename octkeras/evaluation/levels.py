"""One decision for a volume, an eye or a patient at one visit, from those for its slices."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..data.dataset import Case
from ..support.errors import UserError, unknown
from ..support.wording import counted, listed
from ..tasks.task import Labels
from .answers import SLIGHTLY_UNFAMILIAR, UNFAMILIAR
from .decisions import Policy
from .doubts import doubted_scans, gaps
from .level_calibration import fit_platt_scaling, recalibrated
from .neighbours import with_neighbours_agreement
from .predictions import Predictions

LEVELS = ("scan", "volume", "eye", "patient")
MIXED = "mixed"


def require_ids(cases: Sequence[Case], level: str) -> None:
    """Refuse an unknown level, or cases of which none has the id that it needs."""
    if level not in LEVELS:
        raise unknown("level", level, LEVELS)
    if not any(_name_at_level(case, level) for case in cases):
        needed = "`patient` and `eye` columns" if level == "eye" else f"a `{level}` column"
        raise UserError(f"The data has no {level} ids. Use a label table with {needed}, or --level scan.")


def groups_of(cases: Sequence[Case], level: str) -> dict[str, list[int]]:
    """The rows of each volume, eye or patient, visit by visit. One that has several visits has each in its name.

    A scan without that id stays with its volume, or stands alone.
    """
    groups = defaultdict(list)
    for row, case in enumerate(cases):
        groups[_name_at_level(case, level) or case.volume or case.id, case.visit].append(row)
    visits = Counter(name for name, _ in groups)
    return {f"{name} ({visit})" if visit and visits[name] > 1 else name: rows for (name, visit), rows in groups.items()}


def eyes_if_followed(units: Sequence[Case]) -> int | None:
    """From eyes at their visits, to the number of different eyes; None if each came once."""
    count = len({_name_at_level(case, "eye") or case.id for case in units})
    return count if count < len(units) else None


def _name_at_level(case: Case, level: str) -> str | None:
    eye = f"{case.patient} {case.eye}" if case.patient and case.eye else None
    return {"scan": case.id, "volume": case.volume, "eye": eye, "patient": case.patient}[level]


def at_level(scans: Predictions, level: str, policy: Policy) -> Predictions:
    """One prediction for each volume, eye or patient at each visit, with the doubts of all its scans.

    The worst slices decide, and the worst label is the truth: a positive class before another disease, and
    a disease before the healthy class.
    """
    require_ids([*scans.cases, *(each.case for each in scans.undiagnosed)], level)
    if level == "scan" or not scans.cases:
        return scans
    task, groups = scans.task, groups_of(scans.cases, level)
    ranks = task.severity(policy.healthy, policy.positive)
    agreed = with_neighbours_agreement(scans.cases, scans.probabilities, task, policy.healthy)
    unread = _by_holder(scans.unread, level)
    cases, pooled, deciding, unfamiliar, doubts, margins = [], [], [], [], [], []
    for name, rows in groups.items():
        slices, members = agreed[rows], [scans.cases[row] for row in rows]
        labels = [case.labels for case in members if case.labels is not None]
        cases.append(_merged_case(name, members, task.pooled_labels(labels, ranks) if labels else None))
        own = scans.policies[rows[0]] if scans.policies else policy
        pooled.append(_calibrated(task.pooled_probabilities(slices, ranks), level, own))
        margins.append(own.margin(pooled[-1][0], level, len(rows)))
        chosen = task.decide(pooled[-1][None], own.thresholds)[0][0]
        doubted = doubted_scans(scans, rows, chosen, ranks)
        if task.quantity:
            deciding.append(members[(task.quantity.tail * slices[:, 0]).argmax()].id)
        elif ranks[chosen].any() or not ranks.any():
            deciding.append(members[slices[:, pooled[-1].argmax()].argmax()].id)
        else:  # a healthy answer rests on its worst scan
            worst = sorted({row for some in doubted.values() for row in some}) or rows
            deciding.append(scans.cases[worst[task.any_of(scans.probabilities[worst][:, ranks > 0]).argmax()]].id)
        unfamiliar.append(UNFAMILIAR in doubted or SLIGHTLY_UNFAMILIAR in doubted)
        reasons = [
            f"{listed([scans.cases[row].id for row in some], 2)}: {reason}" if len(rows) > 1 else reason
            for reason, some in doubted.items()
        ]
        if lost := _beside(members, unread, level):
            reasons.append(f"{counted(len(lost), 'scan')} could not be read: {listed([case.id for case in lost], 2)}")
        doubts.append((*reasons, *gaps(members)))
    return Predictions(
        cases,
        task,
        np.array(pooled),
        None if scans.unfamiliar is None else np.array(unfamiliar),
        scans.policies and [scans.policies[rows[0]] for rows in groups.values()],
        deciding,
        doubts=doubts,
        margins=margins,
        undiagnosed=[each._replace(place=len(cases) + each.place) for each in scans.undiagnosed],
    )


def _holders(case: Case, level: str) -> Iterator[str]:
    return filter(None, (_name_at_level(case, level), case.volume))


def _by_holder(cases: Sequence[Case], level: str) -> dict[str, list[Case]]:
    found = defaultdict(list)
    for case in cases:
        for name in _holders(case, level):
            found[name].append(case)
    return found


def _beside(members: Sequence[Case], others: Mapping[str, Sequence[Case]], level: str) -> list[Case]:
    """Those of `others` that belong with these scans. One of an unknown visit may belong to any."""
    names = sorted({name for case in members for name in _holders(case, level)}) if others else ()
    found = {case.id: case for name in names for case in others.get(name, ())}
    return [case for case in found.values() if case.visit in (None, members[0].visit)]


def with_levels_calibrated(validation: Predictions, level: str, policy: Policy) -> Policy:
    """The policy with a calibration for `level` and for volumes, where the validation scans make up such units."""
    if policy.healthy not in policy.task.healthy_candidates:
        return policy
    levels, lines = {level} - {"scan"}, {}
    if any(case.volume for case in validation.cases):
        levels.add("volume")
    for each in sorted(levels):
        units = at_level(validation, each, policy)
        if len(units.cases) < len(validation.cases):
            lines[each] = fit_platt_scaling(units.probabilities, units.targets, units.classes.index(policy.healthy))
    return replace(policy, level_calibration={each: line for each, line in lines.items() if line})


def _calibrated(pooled: np.ndarray, level: str, policy: Policy) -> np.ndarray:
    line = policy.level_calibration.get(level)
    return recalibrated(pooled, line, policy.task.classes.index(policy.healthy)) if line and policy.healthy else pooled


def needs_healthy(cases: Sequence[Case], level: str, policy: Policy) -> bool:
    """Whether a decision for these cases at `level` turns on which class is healthy."""
    task, positive = policy.task, policy.positive
    rankings = {tuple(task.severity(name, positive)) for name in task.healthy_candidates if name not in positive}
    return len(rankings) > 1 and any(len(rows) > 1 for rows in groups_of(cases, level).values())


def require_healthy(cases: Sequence[Case], level: str, policy: Policy) -> None:
    """Refuse to pool slices without knowing the healthy class, whose many slices would outvote a few diseased."""
    if policy.healthy is None and needs_healthy(cases, level, policy):
        raise UserError(
            f"One decision for each {level} lets its diseased scans outrank its healthy ones, and it is not clear "
            f"which is the healthy one of the classes {', '.join(policy.task.classes)}. "
            "Add --healthy CLASS, or --healthy none if each is a disease."
        )


def _merged_case(name: str, members: Sequence[Case], labels: Labels | None) -> Case:
    def shared(values: Sequence[str | None]) -> str | None:
        given = set(filter(None, values))
        return MIXED if len(given) > 1 else next(iter(given), None)

    volume = shared([case.volume for case in members])
    keys = dict.fromkeys(key for case in members for key in case.columns)
    return replace(
        members[0],
        id=name,
        images={},
        labels=labels,
        eye=shared([case.eye for case in members]),
        volume=None if volume == MIXED else volume,
        columns={key: shared([case.columns.get(key) for case in members]) or "" for key in keys},
    )
