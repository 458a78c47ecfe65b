"""The patient records of a job, and of other data for a finished run: read, checked and, if asked, pseudonymized."""

from collections.abc import Sequence
from dataclasses import replace

from ...data.audit.audit import Audit
from ...data.audit.covariates import covariate_findings
from ...data.covariate_kinds import about_covariate, covariates_of
from ...data.covariates import Covariate, with_records
from ...data.dataset import Case
from ...runs.pseudonyms import hidden_covariates, naming, naming_of, private_covariates, with_hidden_records
from ...runs.run import Run
from ...support.cache import key_of
from ...support.console import say
from ...support.wording import listed


def records_for(columns: Sequence[str], audit: Audit, pseudonymize: bool) -> tuple[tuple[Covariate, ...], Audit]:
    """The kind of each of these covariates, and the data with its records read and audited."""
    if not columns:
        return (), audit
    kinds = covariates_of(columns, audit.dataset.cases, audit.groups)
    cases = with_records(kinds, audit.dataset.cases)
    return tuple(kinds), _ready(kinds, cases, audit, private_covariates(kinds, cases) if pseudonymize else [])


def records_as_in(run: Run, audit: Audit, pseudonymize: bool) -> tuple[tuple[Covariate, ...], Audit]:
    """The same for a model that continues a run, and so reads each column as that one does."""
    if not (kinds := run.covariates):
        return (), audit
    cases = with_records(kinds, audit.dataset.cases)
    private = private_covariates(kinds, cases) if pseudonymize else []
    return kinds, _ready(kinds, cases, audit, list(dict.fromkeys([*hidden_covariates(run.record), *private])))


def _ready(kinds: Sequence[Covariate], cases: Sequence[Case], audit: Audit, hidden: Sequence[str]) -> Audit:
    say("\n  ".join(["Records:", *(about_covariate(kind, cases) for kind in kinds)]))
    audit = _audited(audit, cases)
    if hidden:
        say(
            f"The values of {listed(hidden, 10)} may be names, so the model learns their pseudonyms. It then needs "
            f"your key to predict, and cannot be exported. If none is a name, call the column 'group {hidden[0]}'."
        )
        audit = _with_cases(audit, with_hidden_records(cases, hidden, naming(True)))
    return audit


def with_records_for(run: Run, cases: Sequence[Case]) -> list[Case]:
    """The cases with the records that a run's model reads, if it reads any. Cases that lack a column are refused."""
    cases, hidden = with_records(run.covariates, cases), hidden_covariates(run.record)
    return with_hidden_records(cases, hidden, naming_of(run.record)) if hidden else cases


def records_key(cases: Sequence[Case]) -> dict[str, str]:
    """The part of a request by which a corrected table is noticed; empty for a model of images alone."""
    return {"the records": key_of([list(case.records.items()) for case in cases])[:12]} if cases[0].records else {}


def audit_with_records_for(run: Run, audit: Audit) -> Audit:
    """The same for labelled data, which gains the findings on its records."""
    return _audited(audit, with_records_for(run, audit.dataset.cases)) if run.covariates else audit


def _audited(audit: Audit, cases: Sequence[Case]) -> Audit:
    audit = _with_cases(audit, cases)
    return replace(audit, findings=[*audit.findings, *covariate_findings(audit.dataset, audit.linked)])


def _with_cases(audit: Audit, cases: Sequence[Case]) -> Audit:
    return replace(audit, dataset=replace(audit.dataset, cases=cases))
