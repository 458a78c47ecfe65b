"""An eye's change from visit to visit, and the model's own noise, which a change must exceed to count."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.dataset import Case
from ..data.readers.tables.headers import key_of, usual_keys
from ..data.readers.visits import in_time_order, visits_in_cells
from ..support.grouping import grouped
from ..support.wording import counted, listed
from .answers import Answer, Course
from .decisions import Policy
from .levels import at_level, needs_healthy
from .predictions import Predictions

SHARE = 0.95  # of unchanged eyes, that stay within the noise
FEWEST_PATIENTS = 19  # with n of them, no limit can hold for more than n/(n + 1) of new ones
_PARTNERS = 20  # of each held-out answer


@dataclass(frozen=True)
class Noise:
    """How far two answers for an unchanged eye may lie apart, and what that was measured on."""

    limit: float
    patients: int
    unit: str  # what the answers were about: "eye" or "scan"
    repeated: bool  # each pair was one eye at two visits, and else of two patients

    def __str__(self) -> str:
        pairs = "visits of one eye" if self.repeated else f"{self.unit}s of different patients"
        limit = float(f"{self.limit:.3g}")
        return (
            f"The model's noise is {limit:,g}: it is that far off, or less, in {SHARE:.0%} of the differences "
            f"between two {pairs} ({counted(self.patients, 'held-out patient')})."
        )


def noise_of(scans: Predictions, policy: Policy) -> Noise | None:
    """From held-out predictions for scans, the noise of an eye's change. None with too few patients.

    Two visits of one eye are the right pairs. Two patients differ by more, so without such visits it errs high.
    Two scans of one visit differ by less, and are never paired.
    """
    known = scans.subset([row for row, case in enumerate(scans.cases) if _eye(case)])
    by_eye = len(set(known.units)) >= FEWEST_PATIENTS
    if by_eye and policy.healthy is None and needs_healthy(known.cases, "eye", policy):
        return None
    units, task = at_level(known, "eye", policy) if by_eye else scans, scans.task
    errors = _values(units.probabilities, policy) - _values(units.targets.astype(float), policy)
    states, patients = task.states(units.targets).tolist(), np.unique(units.units, return_inverse=True)[1]
    visits = (((_eye(case), states[row]), row) for row, case in enumerate(units.cases) if by_eye and case.visit)
    alike = ((state, row) for row, state in enumerate(states))
    for repeated, groups in ((True, visits), (False, alike)):
        first, second = _pairs(list(grouped(groups).values()))
        kept = repeated | (patients[first] != patients[second])
        if (count := len(set(patients[first[kept]]))) >= FEWEST_PATIENTS:
            gaps = np.abs(errors[first[kept]] - errors[second[kept]]).max(axis=1)
            limit = np.quantile(gaps, min(1, SHARE * (count + 1) / count))
            return Noise(float(limit), count, "eye" if by_eye else "scan", repeated)
    return None


def _pairs(groups: Sequence[Sequence[int]]) -> np.ndarray:
    """Two arrays of rows, which give each row as many others of its group, at random."""
    random, pairs = np.random.default_rng(0), [np.zeros((2, 0), int)]
    for rows in map(np.array, groups):
        if len(rows) > 1:
            own = np.arange(len(rows)).repeat(_PARTNERS)
            pairs.append(rows[[own, (own + random.integers(1, len(rows), len(own))) % len(rows)]])
    return np.hstack(pairs)


def _values(probabilities: np.ndarray, policy: Policy) -> np.ndarray:
    return np.column_stack(list(policy.task.measures(probabilities, policy.healthy).values()))


def _eye(case: Case) -> tuple[str | None, ...] | None:
    return (case.patient, case.person, case.eye) if case.patient and case.eye else None


def with_courses(
    answers: Sequence[Answer], policy: Policy, find_noise: Callable[[], Noise | None]
) -> tuple[list[Answer], list[str]]:
    """From answers for eyes, to the same with the course of each eye that has several visits, and sentences on them."""
    dated = (n for n, answer in enumerate(answers) if answer.predicted is not None and answer.case.visit)
    eyes = [rows for eye, rows in grouped((_eye(answers[n].case), n) for n in dated).items() if eye and len(rows) > 1]
    result, noise, unordered = list(answers), find_noise() if eyes else None, []
    times = _times([answer.case for answer in answers]) if eyes else []
    for rows in eyes:
        if not (ordered := _in_order(rows, times)):
            unordered.append([str(answers[row].case.visit) for row in rows])
            continue
        for row, course in zip(ordered, _courses([answers[row] for row in ordered], policy, noise), strict=True):
            result[row] = replace(answers[row], course=course)
    return result, list(_sentences(result, noise, unordered))


def _times(cases: Sequence[Case]) -> list[list[str]]:
    """The cases' visits; then each other column that tells the time, as `date` does beside a `visit` of names."""
    headers = {key_of(header): header for case in cases for header in case.columns}
    columns = ([case.columns.get(headers[key], "") for case in cases] for key in usual_keys("visit", headers))
    return [[case.visit or "" for case in cases], *map(visits_in_cells, columns)]


def _in_order(rows: Sequence[int], times: Sequence[Sequence[str]]) -> list[int] | None:
    """One eye's rows from the first visit to the last, by the first of the `times` that shows this."""
    for column in times:
        row_of = {column[row]: row for row in rows}
        if len(row_of) == len(rows) and (visits := in_time_order(row_of)):
            return [row_of[visit] for visit in visits]
    return None


def _courses(answers: Sequence[Answer], policy: Policy, noise: Noise | None) -> Iterator[Course]:
    """One for each of an eye's answers, which are in the order of time."""
    outputs = [[each.estimate.predicted] if each.estimate else list(each.probabilities.values()) for each in answers]
    measures = policy.task.measures(np.array(outputs), policy.healthy)
    steps = np.abs(np.diff(list(measures.values())))
    leading = (steps >= 0.9 * steps.max(axis=0)).argmax(axis=0)  # one disease rather than any, where they move alike
    visits, unsure = [str(each.case.visit) for each in answers], [each.unsure for each in answers]
    for place in range(len(answers)):
        name = list(measures)[leading[max(place - 1, 0)]]
        yield Course(name, visits, measures[name].tolist(), unsure, place, noise.limit if noise else None)


def _sentences(answers: Sequence[Answer], noise: Noise | None, unordered: Sequence[Sequence[str]]) -> Iterator[str]:
    later = [answer.course for answer in answers if answer.course and answer.course.place]
    if later and noise:
        changed = sum(bool(course.changed) for course in later)
        yield f"Changed by more than the noise: {changed:,} of {counted(len(later), 'return visit')}. {noise}"
    elif later:
        yield (
            "No change is judged, since the model's noise is not known. That takes the run's held-out predictions "
            f"for {FEWEST_PATIENTS} patients or more. Train with more patients, or with --folds."
        )
    if unordered:
        yield (
            f"No change is given for {counted(len(unordered), 'eye')} with visits in no clear order, such as "
            f"{listed(unordered[0], 3)}. Give dates in the form 2024-01-31."
        )
