"""Planning `adapt`: a job whose backbone is a finished run's."""

from collections.abc import Mapping
from dataclasses import replace

from ...data.audit.audit import Audit
from ...data.readers.sources import Data
from ...data.splits.splits import make_split
from ...evaluation.healthy import inferred_healthy
from ...evaluation.merging import merge_policy
from ...models.weights import Weights
from ...recipe import Splitting, Stage
from ...runs.run import Run
from ...runs.seen_file import read_seen
from ...support.cache import made_cache_folder
from ...training.inputs import TrainingInputs
from .job import Job, Parent
from .new_run import audited
from .options import Options, check_options
from .other_data import EvaluationOptions, for_model, match_classes, unseen_cases
from .report_options import reporting_for, with_healthy_marked
from .unlabelled import with_unlabelled


def plan_adaptation(parent: Run, data: Data, mapping: Mapping[str, str], other_patients: bool, options: Options) -> Job:
    model = parent.file("model.keras")
    audit = for_model(parent, audited(data, options.get("label"), options.get("order")))
    # The data may have classes that the model lacks.
    mapping, _ = match_classes(parent.classes, audit, EvaluationOptions(mapping, exclude=audit.dataset.classes))
    cases, omitted = unseen_cases(parent, audit, EvaluationOptions(mapping, other_patients=other_patients), ())
    audit = replace(audit, dataset=replace(audit.dataset, cases=cases, omitted=omitted))
    options = _with_inherited(options, parent, audit, mapping)
    check_options(options)
    reporting = reporting_for(audit, options)
    audit = with_healthy_marked(audit, reporting.healthy)
    changes = {
        "name": "adapted",
        "description": "",
        "seed": options.get("seed") or 0,
        "stages": (*parent.recipe.stages, Stage(solver="adaptation", balance=True)),
        "split": Splitting(test=0),
    }
    recipe = parent.recipe.model_copy(update=changes)
    split = make_split(audit, recipe.split, recipe.seed)
    audit, unlabelled = with_unlabelled(audit, options.get("unlabelled"))
    weights = {
        (branch.backbone, branch.weights): Weights(facts.source or "", facts.sha256, model) if facts.sha256 else None
        for branch, facts in zip(recipe.branches, parent.record.weights, strict=True)
    }
    inputs = TrainingInputs(audit, weights, made_cache_folder(options.get("cache_dir")))
    job = Job("adapt", recipe, inputs, split, reporting, options.get("label"), unlabelled=unlabelled)
    return replace(job, parent=Parent(parent, read_seen(parent), mapping=mapping))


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
