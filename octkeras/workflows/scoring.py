"""Scoring a network on labelled cases, and writing that down. A run's end and `evaluate` share it."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .. import files
from ..console import say
from ..data.audit import Audit
from ..data.dataset import Case, Omission
from ..data.images import read_image
from ..evaluation.calibration import probabilities
from ..evaluation.decisions import FINDING_SEPARATOR, Policy
from ..evaluation.levels import at_level
from ..evaluation.metrics import score
from ..evaluation.predictions import Predictions
from ..inference.familiarity import Familiarity
from ..inference.heatmaps import Explainer, overlay
from ..models.network import Network
from ..report.content import Mistake
from ..run import PROBABILITIES, write_table
from ..training.rear import Rear
from .job import Reporting
from .pseudonyms import naming, private_columns, renamed, with_hidden_values
from .reporting import has_own_manifest

_MISTAKES = 6
_PICTURE_WIDTH = 480


def predict_cases(
    network: Network, rear: Rear, cases: Sequence[Case], classes: Sequence[str], familiarity: Familiarity
) -> Predictions:
    chunks = [(rear.logits_of(features), familiarity.unfamiliar(features)) for features in rear.features(cases)]
    logits, unfamiliar = map(np.concatenate, zip(*chunks, strict=True))
    calibrated = probabilities(logits, network.multilabel, network.temperature)
    return Predictions(cases, tuple(classes), network.multilabel, calibrated, unfamiliar)


def score_and_store(
    folder: Path, scans: Predictions, policy: Policy, reporting: Reporting
) -> tuple[Predictions, dict[str, Any]]:
    """Write the tables of predictions. Returns the predictions at the level asked for, and their score."""
    name = naming(reporting.pseudonymize)
    scans = replace(scans, cases=[renamed(case, name) for case in scans.cases])
    if reporting.pseudonymize:
        # The order of the real names would give them away.
        scans = scans.subset(sorted(range(len(scans.cases)), key=lambda row: scans.cases[row].id))
        for column in private_columns(scans.cases, reporting.by):
            say(f"The values of '{column}' may be names, so they get pseudonyms. If none is, call it 'group {column}'.")
            scans = replace(scans, cases=with_hidden_values(scans.cases, column))
    volumes = [case.volume for case in scans.cases]
    _store_predictions(folder / "predictions.csv", scans, policy, {"volume": volumes} if any(volumes) else {})
    decided, slices = at_level(scans, reporting.level, policy.positive, policy.healthy)
    if reporting.level != "scan":
        _store_predictions(folder / f"predictions_by_{reporting.level}.csv", decided, policy, {"decided_by": slices})
    # The tables are rounded, and a log-loss or an AUROC turns on the smallest probabilities.
    store_arrays(folder / PROBABILITIES, {"scan": scans.probabilities, reporting.level: decided.probabilities})
    return decided, score(decided, policy, reporting.by)


def _store_predictions(path: Path, given: Predictions, policy: Policy, extra: Mapping[str, Sequence[Any]]) -> None:
    rows = [row | {column: values[n] for column, values in extra.items()} for n, row in enumerate(given.rows(policy))]
    write_table(path, rows, list(rows[0]))


def store_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    files.write(path, content.getvalue())


def store_omissions(folder: Path, omitted: Sequence[Omission]) -> None:
    write_table(folder / "left_out.csv", [asdict(each) for each in omitted], ["image", "reason", "detail"])


def data_facts(audit: Audit, label: str | None, pseudonymize: bool) -> dict[str, Any]:
    """The part of run.json that is about the data."""
    dataset, summary, name = audit.dataset, audit.summary(), naming(pseudonymize)
    findings, flaws = summary["findings"], list(dataset.known_flaws)
    read, notes = summary["read"], summary["notes"]
    if pseudonymize:
        read, notes = [{**source, "detail": source["kind"], "example": ""} for source in read], []
        withheld = "The audit found this. Its details can hold names, and are withheld; `octkeras audit` shows them."
        findings = [{**each, "message": withheld, "images": sorted(map(name, each["images"]))} for each in findings]
        if flaws and has_own_manifest(dataset):
            flaws = ["The manifest lists known flaws. They can hold names, and are withheld."]
    return {
        "synthetic": dataset.synthetic,
        "pseudonymized": pseudonymize,
        "data": {
            "path": None if pseudonymize else str(dataset.source),
            "label": label,
            "fingerprint": audit.fingerprint,
            "images": summary["images"],
            "patients": summary["patients"],
            "read": read,
            "notes": notes,
        },
        "findings": findings,
        "known_flaws": flaws,
    }


def worst_mistakes(
    given: Predictions, policy: Policy, pseudonymize: bool, network: Network | None, outputs: np.ndarray | None = None
) -> list[Mistake]:
    """The most confident mistakes. `outputs` are the network's own probabilities, where its classes were merged.

    With no network there are no heat maps, only scans.
    """
    verdicts = given.verdicts(policy)
    wrong = np.flatnonzero((verdicts.chosen != given.targets).any(axis=1))
    rows = wrong[np.argsort(-verdicts.confidence[wrong], kind="stable")][:_MISTAKES]
    cases = [given.cases[row] for row in rows]
    pictures: list[list[np.ndarray]] = [
        [] if pseudonymize else [read_image(next(iter(case.images.values())))] for case in cases
    ]
    if network and cases and not pseudonymize:
        suspects = np.abs(given.probabilities - given.targets) if given.multilabel else given.probabilities
        classes = (suspects if outputs is None else outputs)[rows].argmax(axis=1)
        for own, maps in zip(pictures, Explainer(network).maps(cases, classes), strict=True):
            own += [overlay(picture, heat) for picture, heat in maps]
    name, classes = naming(pseudonymize), np.array(given.classes, object)
    return [
        Mistake(
            name(case.id),
            FINDING_SEPARATOR.join(case.labels),
            FINDING_SEPARATOR.join(classes[verdicts.chosen[row]]),
            float(verdicts.confidence[row]),
            list(map(_jpeg, own)),
        )
        for row, case, own in zip(rows, cases, pictures, strict=True)
    ]


def _jpeg(picture: np.ndarray) -> bytes:
    scale = _PICTURE_WIDTH / max(picture.shape[:2])
    small = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", small[..., ::-1] if small.ndim == 3 else small)[1].tobytes()
