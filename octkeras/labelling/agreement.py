"""How well each pair of graders agrees."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from ..data.gradings import Grading, Opinion
from ..data.names import folded
from ..support.grouping import grouped


@dataclass(frozen=True)
class Agreement:
    """Two graders' own answers, whatever was settled since. "Cannot grade" counts as an answer like any other."""

    graders: tuple[str, str]
    scans: int  # that both have answered
    agreed: int  # of those, in every finding
    kappas: list[float | None]  # Cohen's, for each column of the label; None where all answers are the same


def agreements(gradings: Iterable[Grading]) -> list[Agreement]:
    """An `Agreement` for each two graders who have answered the same scans."""
    pairs = (
        pair
        for grading in gradings
        for pair in combinations(sorted(grading.answered, key=lambda opinion: folded(opinion.grader)), 2)
    )
    by_graders = grouped(((folded(one.grader), folded(other.grader)), (one, other)) for one, other in pairs)
    return list(map(_agreement, by_graders.values()))


def _agreement(pairs: Sequence[tuple[Opinion, Opinion]]) -> Agreement:
    columns = (zip(*(pair[side].answer or () for pair in pairs), strict=True) for side in (0, 1))
    agreed = sum(one.answer == other.answer for one, other in pairs)
    return Agreement((pairs[0][0].grader, pairs[0][1].grader), len(pairs), agreed, list(map(_kappa, *columns)))


def _kappa(first: Sequence[str], second: Sequence[str]) -> float | None:
    from sklearn.metrics import cohen_kappa_score  # slow to import

    return float(cohen_kappa_score(first, second)) if len({*first, *second}) > 1 else None
