"""`octkeras evaluate`: a finished model, unchanged, on other data; or its own test, reported again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..data.readers.sources import Data
from ..engine.evaluate.evaluation import evaluate_on
from ..engine.evaluate.report_again import report_again
from ..engine.plan.new_run import read_and_audit
from ..engine.plan.numbers import refuse_class_options
from ..engine.plan.options import Options, PathLike, names
from ..engine.plan.other_data import EvaluationOptions, require_same_header
from ..engine.plan.records import audit_with_records_for
from ..engine.plan.report_options import breakdown_for
from ..runs.run import Run, as_run
from ..support.cache import made_cache_folder
from ..support.errors import UserError


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns: the evaluation's folder, and its figures."""

    path: Path
    metrics: dict[str, Any]  # one block, as under "test" in a run's metrics.json

    def _repr_html_(self) -> str | None:
        return Run(self.path)._repr_html_()


def evaluate(
    run: Run | PathLike,
    data: Data | None = None,
    *,
    mapping: Mapping[str, str] | None = None,
    exclude: Sequence[str] | None = None,
    positive: Sequence[str] | None = None,
    level: str | None = None,
    healthy: str | None = None,
    by: Sequence[str] | None = None,
    label: str | None = None,
    other_patients: bool = False,
    pseudonymize: bool = False,
    out: PathLike | None = None,
    cache_dir: PathLike | None = None,
) -> Evaluation:
    """Score a run on labelled data. Images and patients that it trained on are left out, by name.

    Args:
        run: A finished run, or its folder.
        data: A folder of class folders, a label table, a MedMNIST archive or a manifest. With none, the run's own
            test predictions are reported again, at another `level` or `by` other columns.
        mapping: From the model's classes to the data's. Those that get one name add their probabilities.
        exclude: Classes of the data to leave out.
        positive: Classes to screen for together. The threshold is the run's if it was fixed for them, and else 0.5.
        level: What one decision is about: "scan" (the default), "volume", "eye" or "patient".
        healthy: The class that means no disease, or "none", for a `level`, if the run does not know it.
        by: Columns of the table; the figures are also given for each of their values.
        label: The table's column that holds the truth. For a regression it is by default the run's own.
        other_patients: The data numbers its patients in its own way, so only images are matched.
        pseudonymize: Store no scan, file name, patient id or path in the evaluation's folder.
        out: That folder; by default inside the run's.
        cache_dir: Where prepared scans and features are kept.

    Returns:
        The folder as `path`, and the figures as `metrics`.

    Example:
        >>> result = octkeras.evaluate("runs/mine", "other-hospital", mapping={"CNV": "AMD", "DRUSEN": "AMD"})
        >>> result.metrics["balanced_accuracy"]
    """
    run = as_run(run)
    run.file("model.keras")
    cache = made_cache_folder(cache_dir)
    record, folder = run.record, Path(out).expanduser() if out else None
    of_classes = {"map": mapping, "exclude": exclude, "positive": positive}
    if quantity := record.task.quantity:
        refuse_class_options({**of_classes, "healthy": healthy})
    others = {"other-patients": other_patients, "pseudonymize": pseudonymize and not record.pseudonymized}
    given = [name for name, value in {**of_classes, "label": label, **others}.items() if value]
    if data is None:
        source, label, recipe = _own_data(run, bool(level or by), given), record.data.label, None
    else:
        source, label, recipe = data, label or (quantity.name if quantity else None), run.recipe
    audit = read_and_audit(source, label, None, cache, recipe, regression=bool(quantity))
    if "label" not in given:
        require_same_header(run, audit)
    # A run that learned from all of this data could score none of it.
    has_seen_all = audit.fingerprint == record.data.fingerprint and (record.folds or not record.tested)
    again = data is None or (has_seen_all and (level or by) and set(given) <= {"label"})
    if again:
        level, by = level or record.level, by or record.request["by"]
    asked = Options(level=level, by=by, pseudonymize=pseudonymize or record.pseudonymized)
    reporting, audit = breakdown_for(audit_with_records_for(run, audit), asked)
    if again:
        result = report_again(run, audit, reporting, healthy, folder)
    else:
        reporting = replace(reporting, positive=names(positive))
        options = EvaluationOptions(mapping or {}, names(exclude), reporting, label, other_patients, healthy=healthy)
        result = evaluate_on(run, audit, options, folder, cache)
    return Evaluation(result.path, result.metrics[result.record.scored_on])


def _own_data(run: Run, breaks_down: bool, other_options: Sequence[str]) -> Data:
    """The path of the run's data, if the options ask only for another report of it."""
    if not breaks_down:
        raise UserError("Give DATA to score the run on; or --level or --by, to report its own test again.")
    if other_options:
        raise UserError(
            "With no DATA, the run's own test is reported again, and only --level, --by and --healthy apply. "
            f"Leave out --{other_options[0]}, or give DATA."
        )
    if (path := run.record.data.path) is None:
        raise UserError(f"'{run.path}' is pseudonymized or from a DataFrame, and has no path to its data. Give DATA.")
    if not Path(path).exists():
        raise UserError(f"The run's data is no longer at '{path}'. Give DATA.")
    return path
