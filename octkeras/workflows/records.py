"""Writing a run folder. run.json is marked finished last, so that a run that says so is whole."""

import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__, files
from ..data.dataset import SYNTHETIC_MARKER, Omission
from ..data.wording import MARKS
from ..evaluation.decisions import FINDING_SEPARATOR, Policy
from ..evaluation.metrics import score
from ..evaluation.predictions import Predictions
from ..inference.familiarity import Familiarity
from ..models.cost import multiply_accumulates
from ..models.devices import device
from ..models.onnx_graph import Unsupported, to_onnx
from ..models.pooling import pooled_maps
from ..recipe import Recipe
from ..report.content import ReportContent
from ..run import FORMAT, INFO, hashes, write_json, write_table
from ..search.log import Trial, best_trial
from ..training.trainer import Fit
from .job import Job, without_paths
from .pseudonyms import KEY_CHECK, masked, naming, renamed, shown_omissions, weights_without_paths
from .scoring import data_facts, score_and_store, store_arrays, store_omissions, worst_mistakes

_PACKAGES = ("tensorflow", "jax", "keras", "keras-tuner", "onnxruntime", "numpy", "scikit-learn", "pillow")
_HISTORY = ("stage", "epoch", "loss", "val_loss", "val_accuracy", "score", "learning_rate", "l2", "kept")


@dataclass(frozen=True)
class Result:
    fit: Fit
    trials: Sequence[Trial]
    policy: Policy
    familiarity: Familiarity
    validation: Predictions  # at the level that is reported
    test: Predictions  # of scans


def describe(job: Job) -> dict[str, Any]:
    """run.json, as far as it is known before training."""
    dataset, private = job.material.audit.dataset, job.reporting.pseudonymize
    return {
        "format": FORMAT,
        "finished": False,
        "command": job.command,
        "classes": list(dataset.classes),
        "multilabel": dataset.multilabel,
        "leaking": job.split.leaking,
        **data_facts(job.material.audit, job.label, private),
        "pseudonym_check": naming(private)(KEY_CHECK) if private else None,
        "notes": [*job.split.notes, *job.notes],
        "folds": len(job.folds) or None,
        "level": job.reporting.level,
        "device": device().name,
        "versions": {"python": platform.python_version(), "octkeras": __version__, **_versions()},
        "request": job.request,
    }


def store_plan(job: Job, folder: Path) -> None:
    """What is known before training, for a look at a run in progress."""
    write_table(folder / "split.csv", _split_rows(job), ["image", "patient", "label", "split"])
    _store_recipe(job, job.recipe, folder)
    if job.material.audit.dataset.synthetic:  # the tables have no place to say so
        files.write(folder / SYNTHETIC_MARKER, MARKS["synthetic"] + "\n")
    store_omissions(folder, _omitted(job))


def store_result(job: Job, folder: Path, info: Mapping[str, Any], result: Result) -> None:
    fit, policy, reporting = result.fit, result.policy, job.reporting
    recipe = _store_recipe(job, fit.network.recipe, folder)
    info = {**info, **_store_model(fit, folder), **_facts(job, result), "policy": asdict(policy), "finished": True}
    info["recipe"] = recipe.model_dump(mode="json")
    store_arrays(folder / "familiarity.npz", asdict(result.familiarity))
    store_arrays(folder / "seen.npz", _seen(job))
    history = [{**row, "kept": row in fit.kept} for row in fit.history]
    write_table(folder / "history.csv", history, _HISTORY)
    tested, block = score_and_store(folder, result.test, policy, reporting)
    marks = {name: info[name] for name in ("synthetic", "leaking")}
    metrics = {"test": block, "validation": {**score(result.validation, policy), "optimistic": True}, **marks}
    write_json(folder / "metrics.json", metrics)
    if not job.child:
        from ..report.page import write_report  # matplotlib takes a second to start

        # After cross-validation the mistakes are the folds' models', which this one cannot explain.
        mistakes = worst_mistakes(result.test, policy, reporting.pseudonymize, None if job.folds else fit.network)
        tables = _split_rows(job), history, result.trials, _omitted(job)
        write_report(folder, ReportContent(info, recipe, metrics, tested, policy, *tables, mistakes))
    write_json(folder / INFO, {**info, "sha256": hashes(folder)})


def _store_recipe(job: Job, recipe: Recipe, folder: Path) -> Recipe:
    recipe = without_paths(recipe) if job.reporting.pseudonymize else recipe
    files.write(folder / "recipe.yaml", recipe.to_yaml())
    return recipe


def _store_model(fit: Fit, folder: Path) -> dict[str, Any]:
    model = fit.network.model()
    with files.publishing(folder / "model.keras", durable=True) as partial:
        model.save(partial)
    graph = None
    with suppress(Unsupported):  # `predict` then uses Keras
        files.write(folder / "model.onnx", to_onnx(fit.network.model_with_features()).SerializeToString())
        graph = files.sha256(folder / "model.onnx")
    return {
        "model_sha256": files.sha256(folder / "model.keras"),
        "onnx_sha256": graph,
        "parameters": {"trainable": fit.trained_parameters, "total": model.count_params()},
        "multiply_accumulates": multiply_accumulates(model),
        "temperature": fit.network.temperature,
    }


def _facts(job: Job, result: Result) -> dict[str, Any]:
    recipe = result.fit.network.recipe
    weights = []
    for branch, model in zip(recipe.branches, result.fit.network.branches, strict=True):
        found = job.material.weights_of(branch)
        weights.append(
            {
                "backbone": branch.backbone,
                "source": found and found.source,
                "sha256": found and found.sha256,
                "map": bool(pooled_maps(model)),
            }
        )
    if job.reporting.pseudonymize:
        weights = weights_without_paths(weights, recipe)
    search = None
    if job.space and (best := best_trial(result.trials)):
        chosen = {path: best[path] for path in job.space.choices}
        search = {"trials": len(result.trials), "settings": dict(job.space.choices), "best": chosen}
    crossed = recipe.stages[-1].solver == "probe"
    return {"weights": weights, "search": search, "validation": "cross-validated" if crossed else "held-out"}


def _seen(job: Job) -> dict[str, Any]:
    """What `evaluate` knows the training images by. Signatures follow the pixels, so a pseudonymized run hides them."""
    audit, private = job.material.audit, job.reporting.pseudonymize
    cases = [*job.split.train, *job.split.validation]
    signatures = audit.signatures_of(cases)
    digests = sorted({audit.digests[ref] for case in cases for ref in case.images.values()})
    return {"digests": np.array(digests, "S"), "signatures": masked(signatures, digests) if private else signatures}


def _split_rows(job: Job) -> list[dict[str, Any]]:
    name, split = naming(job.reporting.pseudonymize), job.split
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    cases = [(renamed(case, name), part) for part, own in parts.items() for case in own]
    return [
        {"image": case.id, "patient": case.patient, "label": FINDING_SEPARATOR.join(case.labels), "split": part}
        for case, part in sorted(cases, key=lambda pair: pair[0].id)
    ]


def _omitted(job: Job) -> list[Omission]:
    return shown_omissions([*job.material.audit.dataset.omitted, *job.split.omitted], job.reporting.pseudonymize)


def _versions() -> dict[str, str]:
    found = {name: next(iter(distributions(name=name)), None) for name in _PACKAGES}
    return {name: package.version for name, package in found.items() if package}
