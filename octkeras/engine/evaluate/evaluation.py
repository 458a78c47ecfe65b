"""Scoring a finished model, unchanged, on other data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ...data.audit.audit import Audit
from ...data.dataset import Case
from ...evaluation.ablation import with_alone
from ...evaluation.decisions import Policy
from ...evaluation.healthy import class_named
from ...evaluation.merging import merge_classes, merge_policy, only_classes
from ...evaluation.operating import screening_for
from ...evaluation.predictions import Predictions
from ...inference.predictor import DOMAIN_SHIFT, predictions_from
from ...inference.stored_model import detector_of, explainer_of
from ...models.start import start_keras
from ...runs.content import RunContent, Setup
from ...runs.lock import locked, require_same
from ...runs.pseudonyms import CACHE_NOTE, has_key_of
from ...runs.record import EvaluationFacts, Record
from ...runs.run import Run
from ...runs.seen_file import read_seen
from ...runs.writer import write_results
from ...support.cache import key_of
from ...support.console import say
from ..plan.new_run import slug
from ..plan.other_data import EvaluationOptions, for_model, match_classes, unseen_cases
from ..plan.records import records_key
from ..plan.report_options import manifest_healthy, notes_on_use, with_healthy

_OF_THE_MODEL = ("recipe", "weights", "parameters", "multiply_accumulates", "temperature")


def evaluate_on(run: Run, audit: Audit, asked: EvaluationOptions, out: Path | None, cache: Path) -> Run:
    """Score a run on audited data, with any records read, and return the folder. A finished one is not made again."""
    audit = for_model(run, audit)
    mapping, excluded = match_classes(run.classes, audit, asked)
    cases, omitted = unseen_cases(run, read_seen(run), audit, asked, excluded)
    policy, reporting = _policy(run, audit, asked, mapping, cases), asked.reporting
    request = {"command": "evaluate", "data": audit.fingerprint, "model": run.record.model_sha256, **asdict(asked)}
    request["healthy"] = policy.healthy
    request |= records_key(cases)
    if audit.absent:  # the fingerprint knows only labels that occur
        request["absent findings"] = audit.absent
    data = "data" if reporting.pseudonymize else audit.dataset.source.stem
    folder = out or run.path / "evaluations" / slug(f"{data}-{key_of(request)[:6]}")
    with locked(folder, request) as status:
        if status.finished:
            require_same(folder, request, policy.healthy)
            return Run(folder)
        notes = notes_on_use(run, reporting.level)
        if caution := run.record.cautions.get("patients"):
            notes.append(caution)
        if not has_key_of(run.record):
            notes.append("Without its pseudonyms' key, only exact copies of the run's images are known.")
        for text in (*(f"Audit: {finding.message}" for finding in audit.findings), *notes):
            say(text)
        if reporting.pseudonymize:
            say(CACHE_NOTE)
        say(f"Device: {start_keras()}")
        from ...report.page import write_report
        from ...training.columns import cached_columns
        from ...training.unfrozen import cached_features
        from .scores import data_facts, embed_cached, probabilities_alone, worst_mistakes

        network = run.network()
        detector = detector_of(run)
        columns = cached_columns(network, audit.digests, cache) if detector.columns else None
        features = partial(cached_features, network, digests=audit.digests, cache=cache, columns=columns)
        own = predictions_from(embed_cached(network, features(cases), cases, columns), run.record.task, detector)
        if own.domain_shift:
            say(DOMAIN_SHIFT)
            notes.append(DOMAIN_SHIFT)
        graded = {*audit.dataset.classes, *audit.absent} - set(excluded)
        scans, policy = _in_classes_of_the_data(own, policy, mapping, graded)
        alone, policies = probabilities_alone(network, features, own.cases), {}
        for name, stored in run.record.alone.items():
            part = replace(own, probabilities=alone[name])
            part, policies[name] = _in_classes_of_the_data(part, merge_policy(stored, mapping), mapping, graded)
            alone[name] = part.probabilities
        scans = with_alone(scans, alone, policies)
        record = Record(
            command="evaluate",
            request=request,
            policy=policy,
            alone=policies,
            level=reporting.level,
            data=data_facts(audit, asked.label),
            findings=audit.findings,
            known_flaws=list(audit.dataset.known_flaws),
            notes=notes,
            synthetic=audit.dataset.synthetic or run.record.synthetic,
            pseudonymized=reporting.pseudonymize,
            evaluation=EvaluationFacts(run=str(run.path), map=mapping, excluded=excluded),
            **{name: getattr(run.record, name) for name in _OF_THE_MODEL},
        )
        mistakes = worst_mistakes(scans, policy, explainer_of(run), own.probabilities) if asked.report else []
        content = RunContent(
            record, Setup(run.recipe, (), [*omitted, *own.unscored]), scans, reporting.by, mistakes=mistakes
        )
        write_results(folder, content, write_report if asked.report else None)
    return Run(folder)


def _in_classes_of_the_data(
    own: Predictions, policy: Policy, mapping: Mapping[str, str], graded: Collection[str]
) -> tuple[Predictions, Policy]:
    """A class that is not `graded` can be neither right nor wrong."""
    scans = merge_classes(own, mapping)
    return only_classes(scans, policy, scans.task.covered_by(graded))


def _policy(
    run: Run, audit: Audit, asked: EvaluationOptions, mapping: Mapping[str, str], cases: Sequence[Case]
) -> Policy:
    """The run's policy for the mapped classes. The healthy one may be named as in the data or as in the model."""
    policy, stated = merge_policy(run.record.policy, mapping), asked.healthy
    if not class_named(stated, policy.task.classes) and (own := class_named(stated, run.classes)):
        stated = mapping[own]
    if asked.reporting.positive:
        named = [mapping.get(class_named(name, run.classes) or "", name) for name in asked.reporting.positive]
        policy = screening_for(policy, named)
    return with_healthy(policy, cases, asked.reporting.level, stated, manifest_healthy(audit.dataset))
