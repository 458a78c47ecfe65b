"""Scoring a network on labelled cases. A run's end and `evaluate` share it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ...data.audit.audit import Audit
from ...data.covariates import doubts_of
from ...data.dataset import Case
from ...data.formats.images import read_image
from ...evaluation.calibration import calibrated
from ...evaluation.decisions import Policy
from ...evaluation.predictions import Predictions
from ...inference.domain import qualities
from ...inference.heat import Explaining, heat_unit, overlay
from ...inference.heatmaps import Explainer
from ...inference.predictor import Embedded
from ...models.network import Network, head_logits
from ...report.html_pages import thumbnail
from ...runs.content import Mistake
from ...runs.record import DataFacts
from ...tasks.task import joined_labels
from ...training.columns import Columns

_MISTAKES = 6
_PICTURE_SIDE = 480


def embed_cached(
    network: Network, features: Iterable[np.ndarray], cases: Sequence[Case], columns: Columns | None
) -> Iterator[Embedded]:
    """The network's probabilities for the cases, a chunk at a time, from their cached `features`."""
    done, of_scans = 0, takes_scans(network)
    for chunk in features:
        some, logits = cases[done : done + len(chunk)], head_logits(network.head, [chunk])
        logits = network.fusion.logits(some, logits) if network.fusion else logits
        probabilities, doubts = (
            calibrated(network.task, logits, network.temperature),
            doubts_of(network.covariates, some),
        )
        judged = list(qualities(some)) if of_scans else []
        yield Embedded(some, chunk, probabilities, columns.of(some) if columns else None, judged, doubts)
        done += len(chunk)


def probabilities_alone(
    network: Network, features: Callable[[Sequence[Case]], Iterable[np.ndarray]], cases: Sequence[Case]
) -> dict[str, np.ndarray]:
    """Where a network reads records: the cases' probabilities from their records alone and their images alone."""
    if not network.fusion:
        return {}
    logits = {"records": network.fusion.logits_alone(cases), "image": head_logits(network.head, features(cases))}
    return {name: calibrated(network.task, own, network.temperature) for name, own in logits.items()}


def takes_scans(network: Network) -> bool:
    """Whether one of the network's inputs is an OCT scan."""
    return any(modality == "oct" for modality, _ in network.recipe.inputs)


def data_facts(audit: Audit, label: str | None) -> DataFacts:
    """What a run's record keeps of its audited data."""
    summary, path = audit.summary(), str(audit.dataset.source) if audit.dataset.source.is_absolute() else None
    facts = {
        "path": path,
        "label": label,
        "fingerprint": audit.fingerprint,
        "look_alikes": audit.groups != audit.linked,
    }
    return DataFacts.model_validate(summary | facts)


def explainer_for(network: Network, scored: Predictions, policy: Policy) -> Explainer:
    """What draws a network's heat maps before its run is stored, on the scale that its `scored` cases give it."""
    right = (scored.verdicts(policy).chosen == scored.targets).all(axis=1)
    return Explainer(network, heat_unit(network.task, {"accuracy": {"value": right.mean()}, "n": len(right)}))


def worst_mistakes(
    given: Predictions, policy: Policy, explainer: Explaining | None, outputs: np.ndarray | None = None
) -> list[Mistake]:
    """The most confident mistakes, or a number's largest errors. With no explainer they have no heat maps.

    `outputs` are the model's own probabilities, where its classes were merged.
    """
    verdicts = given.verdicts(policy)
    wrong, size = np.flatnonzero((verdicts.chosen != given.targets).any(axis=1)), verdicts.confidence
    if given.task.quantity:
        wrong, size = np.arange(len(given.cases)), np.abs(given.probabilities - given.targets)[:, 0]
    rows = wrong[np.argsort(-size[wrong], kind="stable")][:_MISTAKES]
    cases = [given.cases[row] for row in rows]
    pictures = [[read_image(next(iter(case.images.values())))] for case in cases]
    if explainer and cases:
        blamed = given.task.blamed_class(given.probabilities, given.targets) if outputs is None else outputs.argmax(1)
        for own, maps in zip(pictures, explainer.maps(cases, blamed[rows].tolist()), strict=True):
            own += [overlay(picture, heat) for picture, heat in maps]
    return [
        Mistake(
            case.id,
            joined_labels(case.labels),
            joined_labels(answer.predicted),
            answer.confidence,
            [thumbnail(picture, _PICTURE_SIDE) for picture in own],
        )
        for case, answer, own in zip(cases, given.subset(rows.tolist()).answers(policy), pictures, strict=True)
    ]
