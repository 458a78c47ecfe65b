"""`octkeras adapt`: a finished model and a few labels of another site in, a run for that site out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..data.audit.audit import Audit
from ..data.readers.sources import Data
from ..data.splits.splits import make_split
from ..engine.launch import launch
from ..engine.plan.job import Job, Parent
from ..engine.plan.new_run import read_and_audit
from ..engine.plan.options import Options, PathLike, check_options
from ..engine.plan.other_data import EvaluationOptions, for_model, match_classes, unseen_cases
from ..engine.plan.records import records_as_in
from ..engine.plan.report_options import reporting_for
from ..engine.plan.unlabelled import with_unlabelled
from ..evaluation.healthy import inferred_healthy
from ..evaluation.merging import merge_policy
from ..models.weights import Weights
from ..recipe import Splitting, Stage
from ..runs.run import Run, as_run
from ..runs.seen_file import read_seen
from ..support.cache import made_cache_folder
from ..support.errors import UserError
from ..training.inputs import TrainingInputs


def adapt(
    run: Run | PathLike,
    data: Data,
    *,
    mapping: Mapping[str, str] | None = None,
    other_patients: bool = False,
    unlabelled: Data | None = None,
    out: PathLike | None = None,
    label: str | None = None,
    order: Sequence[str | float] | None = None,
    positive: Sequence[str] | None = None,
    sensitivity: float | None = None,
    level: str | None = None,
    healthy: str | None = None,
    pseudonymize: bool = False,
    seed: int | None = None,
    cache_dir: PathLike | None = None,
) -> Run:
    """Fit a run to another hospital or device. The scans that it was trained on are not needed.

    Patients that the run has learned from are left out, and every other label is used.
    Cross-validation over the new patients chooses the method, and gives the figures.

    Args:
        run: A finished run, or its folder.
        data: Labelled images of the new site, about 20 a class or more: anything that `train` takes.
        mapping: From the model's classes to the data's, for the figure from before. The data may have new classes.
        other_patients: The site numbers its patients in its own way, so only images are matched with the run's.
        unlabelled: More images of that site, with no labels, to learn from too.
        out: The new run's folder, new or empty. By default it lies under `runs/`.
        label: The table's column to predict.
        order: The data's classes from the mildest to the worst, which makes them grades.
        positive: The classes to fix a screening threshold for; by default the run's, if the data has them.
        sensitivity: That the threshold aims at; by default the run's, or 0.95.
        level: What one decision is about: "scan" (the default), "volume", "eye" or "patient".
        healthy: The data's class that means no disease, or "none".
        pseudonymize: Store no scan, file name, patient id or path in the new run's folder.
        seed: Of the folds; 0 by default.
        cache_dir: Where prepared scans and features are kept.

    Returns:
        An ordinary run with the data's classes. `run.record.adaptation` has the method and the figures.

    Example:
        >>> local = octkeras.adapt("runs/mine", "our-labels", mapping={"CNV": "AMD", "DRUSEN": "AMD"}, out="runs/ours")
        >>> local.record.adaptation.before, local.record.adaptation.after
    """
    parent = as_run(run)
    if not parent.classes:
        raise UserError(
            f"`adapt` fits classes, and '{parent.path}' is a regression. To see the new site's bias, use `evaluate`; "
            "to fit a model for it, use `train --regression` on its scans."
        )
    options = Options(out=out, label=label, order=order, unlabelled=unlabelled, seed=seed)
    options |= Options(positive=positive, sensitivity=sensitivity, level=level, healthy=healthy, cache_dir=cache_dir)
    options["pseudonymize"] = pseudonymize or parent.record.pseudonymized
    return launch(_plan(parent, data, mapping or {}, other_patients, options), options)


def _plan(parent: Run, data: Data, mapping: Mapping[str, str], other_patients: bool, options: Options) -> Job:
    """The job that fits a new head on the parent's backbone, from the patients that the parent has not seen."""
    model, cache = parent.file("model.keras"), made_cache_folder(options.get("cache_dir"))
    audit = for_model(parent, read_and_audit(data, options.get("label"), options.get("order"), cache, parent.recipe))
    # The data may have classes that the model lacks.
    mapping, _ = match_classes(parent.classes, audit, EvaluationOptions(mapping, exclude=audit.dataset.classes))
    seen = read_seen(parent)
    cases, omitted = unseen_cases(parent, seen, audit, EvaluationOptions(mapping, other_patients=other_patients), ())
    audit = replace(audit, dataset=replace(audit.dataset, cases=cases, omitted=omitted))
    options = _with_inherited(options, parent, audit, mapping)
    check_options(options)
    # The encoders are fitted anew, but the earlier model must be able to read the same records.
    covariates, audit = records_as_in(parent, audit, bool(options.get("pseudonymize")))
    reporting, audit = reporting_for(audit, options)
    changes = {
        "name": "adapted",
        "description": "",
        "seed": options.get("seed") or 0,
        "stages": (*parent.recipe.stages, Stage(solver="adaptation", balance=True)),
        "split": Splitting(test=0),
    }
    recipe = parent.recipe.model_copy(update=changes)
    split = make_split(audit, recipe.split, recipe.seed)
    audit, unlabelled = with_unlabelled(audit, options.get("unlabelled"), cache)
    weights = {
        (branch.backbone, branch.weights): Weights(facts.source or "", facts.sha256, model) if facts.sha256 else None
        for branch, facts in zip(recipe.branches, parent.record.weights, strict=True)
    }
    inputs = TrainingInputs(audit, weights, cache)
    job = Job("adapt", recipe, inputs, split, reporting, options.get("label"), unlabelled=unlabelled)
    return replace(job, covariates=covariates, parent=Parent(parent, seen, mapping=mapping))


def _with_inherited(options: Options, parent: Run, audit: Audit, mapping: Mapping[str, str]) -> Options:
    """The run's healthy and positive classes, under the data's names, where none are given."""
    policy, classes, options = merge_policy(parent.record.policy, mapping), audit.dataset.classes, options.copy()
    is_known = options.get("healthy") is not None or audit.dataset.healthy or inferred_healthy(classes)
    if not is_known and policy.healthy in classes:
        options["healthy"] = policy.healthy
    if not options.get("positive") and policy.positive and set(policy.positive) < set(classes):
        options["positive"] = policy.positive
        options["sensitivity"] = options.get("sensitivity") or policy.target_sensitivity
    return options
