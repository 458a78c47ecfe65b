"""`octkeras evaluate`: a finished model, unchanged, on other data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..claim import claimed
from ..console import say
from ..data.audit import Audit
from ..data.dataset import Case, Omission
from ..evaluation.decisions import Policy
from ..evaluation.healthy import class_named
from ..evaluation.predictions import merge_classes, merge_policy, only_findings
from ..inference.familiarity import read_familiarity
from ..run import FORMAT, INFO, Run, as_run, hashes, write_json
from ..shelf import cache_folder, key_of
from .job import without_paths
from .matching import Asked, for_model, match_classes, unseen_cases
from .options import Options, Place, names
from .planning import audited, slug
from .pseudonyms import CACHE_NOTE, has_key_of, shown_omissions, weights_without_paths
from .reporting import breakdown_for, manifest_healthy, require_scored_with, with_healthy
from .stored import network_of, other_level, policy_of


@dataclass(frozen=True)
class Evaluation:
    path: Path
    metrics: dict[str, Any]  # one block, as under "test" in a run's metrics.json


def evaluate(
    run: Run | Place,
    data: Place,
    *,
    mapping: Mapping[str, str] | None = None,
    exclude: Sequence[str] | None = None,
    level: str | None = None,
    healthy: str | None = None,
    by: Sequence[str] | None = None,
    label: str | None = None,
    other_patients: bool = False,
    pseudonymize: bool = False,
    out: Place | None = None,
    cache_dir: Place | None = None,
) -> Evaluation:
    """Score a run on labelled data. Images and patients that it trained on are left out, by name.

    `mapping` renames the model's classes to the data's; those that get one name add their probabilities.
    With `other_patients`, the data numbers its patients in its own way, and only images are matched.
    `healthy` is the class that means no disease, for a `level`, if the run does not know it.
    """
    run = as_run(run)
    run.file("model.keras")
    audit = audited(data, label)
    options = Options(level=level, by=by, pseudonymize=pseudonymize or run.info["pseudonymized"])
    asked = Asked(mapping or {}, names(exclude), breakdown_for(audit, options), label, other_patients, healthy=healthy)
    return evaluate_audited(run, audit, asked, Path(out).expanduser() if out else None, cache_folder(cache_dir))


def evaluate_audited(run: Run, audit: Audit, asked: Asked, out: Path | None, cache: Path) -> Evaluation:
    audit = for_model(run, audit)
    mapping, excluded = match_classes(run.classes, audit, asked)
    cases, omitted = unseen_cases(run, audit, asked, excluded)
    policy = _policy(run, audit, asked, mapping, cases)
    request = {"command": "evaluate", "data": audit.fingerprint, "model": run.info["model_sha256"], **asdict(asked)}
    request["healthy"] = policy.healthy
    if audit.absent:  # the fingerprint knows only labels that occur
        request["absent findings"] = audit.absent
    data = "data" if asked.reporting.pseudonymize else audit.dataset.source.stem
    folder = out or run.path / "evaluations" / slug(f"{data}-{key_of(request)[:6]}")
    with claimed(folder, request) as info:
        if info["finished"]:
            require_scored_with(Run(folder), policy.healthy)
        else:
            for finding in audit.findings:
                say(f"Audit: {finding.message}")
            evaluation = {"run": None if asked.reporting.pseudonymize else str(run.path), "map": mapping}
            notes = other_level(run, asked.reporting.level)
            if not has_key_of(run):
                notes.append("Without its pseudonyms' key, only exact copies of the run's images are known.")
            if caution := run.migrated.get("cautions", {}).get("healthy"):
                notes.append(caution)
            for note in notes:
                say(note)
            if asked.reporting.pseudonymize:
                say(CACHE_NOTE)
            info = {"format": FORMAT, "request": request}
            info |= {"command": "evaluate", "notes": notes, "evaluation": {**evaluation, "excluded": excluded}}
            _score(run, audit, asked, policy, cases, omitted, folder, info, cache)
    return Evaluation(folder, Run(folder).metrics["test"])


def _policy(run: Run, audit: Audit, asked: Asked, mapping: Mapping[str, str], cases: Sequence[Case]) -> Policy:
    """For the classes as they are mapped. The healthy one may be given by its name in the data or in the model."""
    policy, stated = merge_policy(policy_of(run), mapping), asked.healthy
    if not class_named(stated, policy.classes) and (own := class_named(stated, run.classes)):
        stated = mapping[own]
    return with_healthy(policy, cases, asked.reporting.level, stated, manifest_healthy(audit.dataset))


def _score(
    run: Run,
    audit: Audit,
    asked: Asked,
    policy: Policy,
    cases: Sequence[Case],
    omitted: Sequence[Omission],
    folder: Path,
    info: dict[str, Any],
    cache: Path,
) -> None:
    from ..models.devices import device, mixed_precision
    from ..report.content import ReportContent
    from ..report.page import write_report
    from ..training.rear import frozen_rear
    from .scoring import data_facts, predict_cases, score_and_store, store_omissions, worst_mistakes

    say(f"Device: {device().name}")
    network, private, mapping = network_of(run), asked.reporting.pseudonymize, info["evaluation"]["map"]
    with mixed_precision(*network.branches):
        rear = frozen_rear(network, cases, audit.digests, cache)
        own = predict_cases(network, rear, cases, run.classes, read_familiarity(run.file("familiarity.npz")))
    scans = merge_classes(own, mapping)
    if scans.multilabel:  # a finding that the data does not grade can be neither right nor wrong
        graded = {*audit.dataset.classes, *audit.absent} & set(scans.classes) - set(info["evaluation"]["excluded"])
        scans, policy = only_findings(scans, policy, sorted(graded))
    facts = data_facts(audit, asked.label, private)
    marks = {"synthetic": facts["synthetic"] or run.info["synthetic"], "leaking": False}
    model = {name: run.info[name] for name in ("weights", "parameters", "multiply_accumulates", "temperature")}
    if private:
        model["weights"] = weights_without_paths(model["weights"], run.recipe)
    info = {**info, **facts, **marks, **model, "classes": list(scans.classes), "multilabel": scans.multilabel}
    info |= {"level": asked.reporting.level, "folds": None, "policy": asdict(policy), "finished": True}
    tested, block = score_and_store(folder, scans, policy, asked.reporting)
    metrics = {"test": {**block, **marks}, **marks}
    write_json(folder / "metrics.json", metrics)
    left_out = shown_omissions(omitted, private)
    store_omissions(folder, left_out)
    if asked.report:
        mistakes = worst_mistakes(scans, policy, private, network, own.probabilities)
        recipe = without_paths(run.recipe) if private else run.recipe
        write_report(folder, ReportContent(info, recipe, metrics, tested, policy, omitted=left_out, mistakes=mistakes))
    write_json(folder / INFO, {**info, "sha256": hashes(folder)})
