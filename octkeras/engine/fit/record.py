"""The record of a job that has been fitted."""

import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions

from ... import __version__
from ...evaluation.decisions import Policy
from ...models.cost import multiply_accumulates
from ...models.devices import device
from ...models.network import Network
from ...models.pooling import pooled_maps
from ...runs.migrations import ROUNDED
from ...runs.record import Record, SearchFacts, Status, WeightsFacts
from ...runs.run import Run
from ...search.ensembling import Choice
from ...search.log import Trial, best_trial
from ...support.console import say
from ...training.trainer import Fit
from ..evaluate.scores import data_facts
from ..plan.job import Job

_PACKAGES = ("tensorflow", "jax", "keras", "keras-tuner", "onnxruntime", "numpy", "scikit-learn", "pillow")


def record_of(
    job: Job,
    status: Status,
    fit: Fit,
    policy: Policy,
    trials: Sequence[Trial],
    folds: Sequence[Run],
    model_hashes: tuple[str, str | None],
    timings: dict[str, float],
    choice: Choice,
) -> Record:
    recipe, model, notes = fit.network.recipe, fit.network.model(), [*job.split.notes, *job.notes]
    if status.extended:
        notes.append("The search was extended after the test split had been scored once.")
    if any(fold.record.migrated for fold in folds):
        say(ROUNDED)
        notes.append(ROUNDED)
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
        validation="cross-validated" if fit.cross_validated else "held-out",
        folds=len(folds) or None,
        tested=bool(folds or job.split.test),
        search=_search(job, trials, choice.outcome),
        earlier_search=job.earlier_search,
        relabelled_slices=job.relabelled_slices,
        model_labelled=job.model_labelled,
        device=device().name,
        versions=_versions(),
        timings=timings,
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


def _versions() -> dict[str, str]:
    found = {name: next(iter(distributions(name=name)), None) for name in _PACKAGES}
    installed = {name: package.version for name, package in found.items() if package}
    return {"python": platform.python_version(), "octkeras": __version__, **installed}
