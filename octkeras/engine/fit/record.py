"""The record of a job that has been fitted."""

import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions

import numpy as np

from ... import __version__
from ...evaluation.decisions import Policy, verdicts
from ...evaluation.merging import merge_classes, merge_policy
from ...evaluation.predictions import Predictions
from ...models.builders import EARLIER
from ...models.cost import multiply_accumulates
from ...models.devices import device
from ...models.network import Network, head_logits
from ...models.pooling import pooled_maps
from ...runs.record import AdaptationFacts, Record, SearchFacts, Status, WeightsFacts
from ...runs.run import Run
from ...search.trial_log import Trial, best_trial
from ...support.console import say
from ...tasks.metrics import OfSums
from ...tasks.task import Task
from ...training.trainer import Fit
from ..evaluate.scores import data_facts
from ..plan.job import Job, Parent
from .search_and_fit import Fitted

_PACKAGES = ("tensorflow", "jax", "keras", "keras-tuner", "onnxruntime", "numpy", "scikit-learn", "pillow")


def record_of(
    job: Job, fitted: Fitted, status: Status, policy: Policy, folds: Sequence[Run], model_hashes: tuple[str, str | None]
) -> Record:
    """From a job and its fitted model, to the content of run.json. The hashes are of model.keras and model.onnx."""
    fit, split = fitted.fit, fitted.split
    recipe, model, notes = fit.network.recipe, fit.network.model(), [*job.notes, *split.notes]
    given = {case.id: case.labels for case in job.dataset.cases}
    if status.extended:
        notes.append("The search was extended after the test split had been scored once.")
    for caution in {fold.record.cautions["rounding"] for fold in folds if "rounding" in fold.record.cautions}:
        say(caution)
        notes.append(caution)
    return Record(
        command=job.command,
        request=job.request,
        extended=status.extended,
        recipe=recipe,
        policy=policy,
        level=job.reporting.level,
        data=data_facts(job.inputs.audit, job.label),
        findings=job.inputs.audit.findings,
        known_flaws=list(job.dataset.known_flaws),
        notes=notes,
        synthetic=job.dataset.synthetic,
        leaking=job.split.leaking,
        pseudonymized=job.reporting.pseudonymize,
        weights=list(_weights(job, fit.network)),
        parameters={"trainable": fit.trained_parameters, "total": model.count_params()},
        multiply_accumulates=multiply_accumulates(model),
        temperature=fit.network.temperature,
        fusion=fit.network.fusion,
        validation="cross-validated" if fit.cross_validated else "held-out",
        fine_tuning=fit.outcome,
        folds=len(folds) or None,
        tested=bool(folds or job.split.test),
        search=_search(job, fitted.trials, fitted.choice.outcome),
        earlier_search=_earlier_search(job),
        relabelled_slices=sum(case.labels != given.get(case.id, case.labels) for case in split.cases()),
        model_labelled=sum(case.id not in given for case in split.train),
        device=device().name,
        versions=_versions(),
        timings={name: round(seconds, 1) for name, seconds in fitted.timings.items()},
        model_sha256=model_hashes[0],
        onnx_sha256=model_hashes[1],
    )


def _weights(job: Job, network: Network) -> Iterator[WeightsFacts]:
    for branch, model in zip(network.recipe.branches, network.branches, strict=True):
        found = job.inputs.weights_of(branch)
        source, sha256 = (found.source, found.sha256) if found else (None, None)
        yield WeightsFacts(backbone=branch.backbone, source=source, sha256=sha256, map=bool(pooled_maps(model)))


def _search(job: Job, trials: Sequence[Trial], outcome: str | None) -> SearchFacts | None:
    if not job.space or not (best := best_trial(trials)):
        return None
    chosen = {path: best[path] for path in job.space.choices}
    return SearchFacts(trials=len(trials), settings=dict(job.space.choices), best=chosen, outcome=outcome)


def _earlier_search(job: Job) -> SearchFacts | None:
    if not job.parent:
        return None
    earlier = job.parent.run.record
    search = earlier.search or earlier.earlier_search
    if search and job.reporting.pseudonymize and not earlier.pseudonymized:  # its choices may be the user's files
        return search.model_copy(update={"settings": {path: [] for path in search.settings}, "best": {}})
    return search


def _versions() -> dict[str, str]:
    found = {name: next(iter(distributions(name=name)), None) for name in _PACKAGES}
    installed = {name: package.version for name, package in found.items() if package}
    return {"python": platform.python_version(), "octkeras": __version__, **installed}


def adaptation_facts(earlier_run: Parent, fit: Fit, held_out: Predictions, policy: Policy) -> AdaptationFacts:
    """What `adapt` gained: the earlier model's balanced accuracy and the cross-validated one, on the same scans."""
    parent, task, head = earlier_run.run.record, held_out.task, fit.network.head.get_layer(EARLIER)
    mapping = earlier_run.mapping or {}
    logits = head_logits(head, fit.features(held_out.cases))
    if parent.fusion:
        logits = parent.fusion.logits(held_out.cases, logits)
    own = Predictions(held_out.cases, parent.task, parent.task.probabilities(logits / parent.temperature))
    earlier = merge_classes(own, mapping)
    chosen = verdicts(merge_policy(parent.policy, mapping), earlier.probabilities).chosen
    return AdaptationFacts(
        method=fit.kept[-1]["method"],
        before=_balanced_accuracy(task, held_out.targets, task.targets(map(earlier.task.labels, chosen))),
        after=_balanced_accuracy(task, held_out.targets, held_out.verdicts(policy).chosen),
        new_classes=[name for name in task.classes if name not in earlier.classes],
    )


def _balanced_accuracy(task: Task, targets: np.ndarray, chosen: np.ndarray) -> float:
    """Of the `chosen` classes against the true ones, as metrics.json defines it."""
    metric = task.metrics(targets, chosen, chosen.astype(float))["balanced_accuracy"]
    assert isinstance(metric, OfSums)
    return float(metric.figure(*(term.sum(axis=0) for term in metric.terms)))
