"""What a run reports on, checked against its data."""

from ..data.audit import Audit
from ..evaluation.levels import check_ranks, group_at_level
from ..evaluation.metrics import subgroups
from ..evaluation.operating import check_screening
from ..shelf import key_of
from .job import Reporting
from .options import Options, names


def reporting_for(audit: Audit, options: Options) -> Reporting:
    dataset, sensitivity = audit.dataset, options.get("sensitivity")
    sensitivity = Reporting.sensitivity if sensitivity is None else sensitivity
    positive = check_screening(dataset.classes, dataset.multilabel, names(options.get("positive")), sensitivity)
    level = (options.get("level") or "scan").lower()
    group_at_level(dataset.cases, level)
    if level != "scan" and not dataset.multilabel:
        check_ranks(dataset.cases, dataset.classes, level, positive)
    by = subgroups(dataset.cases, names(options.get("by")))
    return Reporting(
        tuple(positive),
        sensitivity,
        level,
        tuple(by),
        bool(options.get("pseudonymize")),
        key_of(by)[:12] if by else None,
    )
