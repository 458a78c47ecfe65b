"""What a run reports on, checked against its data."""

from collections.abc import Sequence
from dataclasses import replace

from ...data.audit.audit import Audit
from ...data.dataset import Case, Dataset
from ...evaluation.decisions import Policy
from ...evaluation.healthy import about_healthy, class_named, inferred_healthy, is_healthy, stated_healthy
from ...evaluation.levels import needs_healthy, require_healthy, require_ids
from ...evaluation.metrics import subgroups
from ...evaluation.operating import check_screening
from ...evaluation.ranges import with_ranges
from ...runs.run import Run
from ...support.cache import key_of
from ...support.console import say
from ...support.errors import UserError
from .job import Reporting
from .numbers import refuse_class_options
from .options import Options, names


def reporting_for(audit: Audit, options: Options) -> tuple[Reporting, Audit]:
    """A training command's reporting options, checked against the data, and that data with its healthy cases marked."""
    dataset, sensitivity = audit.dataset, options.get("sensitivity")
    if dataset.task.quantity:  # which a manifest may have asked for
        refuse_class_options(options)
    sensitivity = Reporting.sensitivity if sensitivity is None else sensitivity
    positive = check_screening(dataset.task, names(options.get("positive")), sensitivity)
    healthy = manifest_healthy(dataset)
    if (stated := options.get("healthy")) is not None:
        healthy = stated_healthy(stated, dataset.classes)
    if healthy is None:
        healthy = inferred_healthy(dataset.classes)
    _require_not_positive(healthy, positive, dataset.classes)
    breakdown, audit = breakdown_for(audit, options)
    dataset = audit.dataset
    reporting = replace(breakdown, positive=tuple(positive), sensitivity=sensitivity, healthy=healthy)
    require_healthy(dataset.cases, reporting.level, reporting.aims(dataset.task))
    cases = [replace(case, healthy=is_healthy(case.labels, healthy)) for case in dataset.cases]
    return reporting, replace(audit, dataset=replace(dataset, cases=cases))


def _require_not_positive(healthy: str | None, positive: Sequence[str], classes: Sequence[str]) -> None:
    """Refuse a class that is both healthy and positive, unless its name says that it is healthy."""
    if healthy in positive and healthy != inferred_healthy(classes):
        raise UserError(f"{healthy} cannot be both healthy and positive. Name the class that means no disease.")


def breakdown_for(audit: Audit, options: Options) -> tuple[Reporting, Audit]:
    """The level, subgroups and --pseudonymize, which `evaluate` shares; and the data, with ranges for `by` numbers."""
    cases = with_ranges(audit.dataset.cases, names(options.get("by")))
    audit = replace(audit, dataset=replace(audit.dataset, cases=cases))
    level = (options.get("level") or "scan").lower()
    require_ids(audit.dataset.cases, level)
    by = subgroups(audit.dataset.cases, names(options.get("by")))
    private = bool(options.get("pseudonymize"))
    visits = [case.visit for case in audit.dataset.cases if case.visit and level in ("eye", "patient")]
    membership = key_of(by, *visits)[:12] if by or visits else None
    return Reporting(level=level, by=tuple(by), pseudonymize=private, subgroups=membership), audit


def manifest_healthy(dataset: Dataset) -> str | None:
    """The manifest's healthy class. The data must have it, unless it is only a part of a public data set."""
    if dataset.healthy is not None and dataset.source.suffix.lower() in (".yaml", ".yml"):
        return stated_healthy(dataset.healthy, dataset.classes, f"'{dataset.source}'")
    return class_named(dataset.healthy, dataset.classes)


def with_healthy(policy: Policy, cases: Sequence[Case], level: str, stated: str | None, of_data: str | None) -> Policy:
    """A stored policy, ready to decide other data at a level. `of_data` is its manifest's healthy class."""
    if policy.task.quantity:
        refuse_class_options({"healthy": stated})
    known = {policy.healthy, class_named(of_data, policy.task.classes)} - {None}
    if stated is not None:
        healthy: str | None = stated_healthy(stated, policy.task.classes)
        _require_not_positive(healthy, policy.positive, policy.task.classes)
    elif known:
        healthy = known.pop() if len(known) == 1 else None  # where the run and the data disagree, we ask
    else:
        healthy = inferred_healthy(policy.task.classes)
    if healthy != policy.healthy:
        policy = replace(policy, healthy=healthy, level_calibration={})
    require_healthy(cases, level, policy)
    if healthy is not None and needs_healthy(cases, level, policy):
        say(about_healthy(healthy, policy.task.classes))
    return policy


def notes_on_use(run: Run, level: str) -> list[str]:
    """What a user should know before relying on a stored run's decisions at this level."""
    own, notes = run.record.level, []
    if level != own and run.classes:
        notes.append(f"This run's thresholds were fitted for {own}s, and their targets hold with --level {own}.")
    if caution := run.record.cautions.get("healthy"):
        notes.append(caution)
    return notes
