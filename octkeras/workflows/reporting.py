"""What a run reports on, checked against its data."""

from collections.abc import Sequence
from dataclasses import replace

from ..console import say
from ..data.audit import Audit
from ..data.dataset import Case, Dataset
from ..errors import UserError
from ..evaluation.decisions import Policy
from ..evaluation.healthy import about_healthy, class_named, inferred_healthy, stated_healthy
from ..evaluation.levels import group_at_level, needs_healthy, require_healthy
from ..evaluation.metrics import subgroups
from ..evaluation.operating import check_screening
from ..run import Run
from ..shelf import key_of
from .job import Reporting
from .options import Options, names


def reporting_for(audit: Audit, options: Options) -> Reporting:
    """For a training command."""
    dataset, sensitivity = audit.dataset, options.get("sensitivity")
    sensitivity = Reporting.sensitivity if sensitivity is None else sensitivity
    positive = check_screening(dataset.classes, dataset.multilabel, names(options.get("positive")), sensitivity)
    healthy = manifest_healthy(dataset)
    if (stated := options.get("healthy")) is not None:
        healthy = stated_healthy(stated, dataset.classes)
    if healthy is None:
        healthy = inferred_healthy(dataset.classes)
    elif healthy in positive and healthy != inferred_healthy(dataset.classes):
        raise UserError(f"{healthy} cannot be both healthy and positive. Give --positive the diseases to screen for.")
    reporting = breakdown_for(audit, options)
    policy = Policy(list(dataset.classes), dataset.multilabel, positive=positive, healthy=healthy)
    require_healthy(dataset.cases, reporting.level, policy)
    return replace(reporting, positive=tuple(positive), sensitivity=sensitivity, healthy=healthy)


def breakdown_for(audit: Audit, options: Options) -> Reporting:
    """The level and the subgroups."""
    level = (options.get("level") or "scan").lower()
    group_at_level(audit.dataset.cases, level)
    by = subgroups(audit.dataset.cases, names(options.get("by")))
    private = bool(options.get("pseudonymize"))
    return Reporting(level=level, by=tuple(by), pseudonymize=private, subgroups=key_of(by)[:12] if by else None)


def has_own_manifest(dataset: Dataset) -> bool:
    return dataset.source.suffix.lower() in (".yaml", ".yml")


def manifest_healthy(dataset: Dataset) -> str | None:
    """A part of a public data set may lack the healthy class. In the user's own manifest that is a mistake."""
    if dataset.healthy is not None and has_own_manifest(dataset):
        return stated_healthy(dataset.healthy, dataset.classes, f"'{dataset.source}'")
    return class_named(dataset.healthy, dataset.classes)


def with_healthy(policy: Policy, cases: Sequence[Case], level: str, stated: str | None, of_data: str | None) -> Policy:
    """A stored policy, ready to decide other data at a level. `of_data` is its manifest's healthy class."""
    known = {policy.healthy, class_named(of_data, policy.classes)} - {None}
    if stated is not None:
        healthy: str | None = stated_healthy(stated, policy.classes)
    elif known:
        healthy = known.pop() if len(known) == 1 else None  # where the run and the data disagree, we ask
    else:
        healthy = inferred_healthy(policy.classes)
    policy = replace(policy, healthy=healthy)
    require_healthy(cases, level, policy)
    if healthy is not None and needs_healthy(cases, level, policy):
        say(about_healthy(healthy, policy.classes))
    return policy


def require_scored_with(run: Run, healthy: str | None) -> None:
    """A finished run of format 1 is not the run that is asked for, if it took other classes as healthy."""
    guessed = run.migrated.get("guessed_healthy")
    if guessed is not None and healthy is not None and guessed != ([healthy] if healthy else []):
        raise UserError(
            f"'{run.path}' holds a run that took {' and '.join(guessed) or 'no class'} as healthy, "
            f"and now it is {healthy or 'none'}. Give another --out."
        )
