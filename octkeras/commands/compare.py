"""`octkeras compare`: finished runs in one table, or one beside a grader or a score, with paired tests."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..engine.evaluate.column_comparison import compare_with_column
from ..engine.evaluate.comparison import Entry, differ_in_images, tabulate
from ..engine.plan.options import PathLike, names
from ..report.comparison import ComparisonTable
from ..runs.lock import require_free
from ..runs.run import Run
from ..support.cache import key_of
from ..support.errors import UserError
from .evaluate import Evaluation


def compare(
    *runs: Run | Evaluation | PathLike,
    metric: str | None = None,
    column: str | None = None,
    positive: Sequence[str] | None = None,
    out: PathLike | None = None,
) -> ComparisonTable:
    """Compare finished runs on the same test patients. Runs that differ only in their seed make one row.

    Args:
        *runs: Two or more runs or evaluations, or their folders. Each is tested against the first. Runs on scans
            and on photographs are compared over the eyes that they share. With `column`: one run, then a table's path.
        metric: A key of metrics.json, such as "kappa" or "classes.DME.auroc"; by default "accuracy", or for a
            regression "mae". With `column`, the one figure to keep.
        column: The table's column to set the run beside: a grader's labels, a yes or no, or any score.
        positive: With `column`, the classes that are to be found together.
        out: A new or empty folder for the table, as CSV and Markdown; with `column`, also for a plot.

    Returns:
        The table. Print it, or read its `rows`.

    Example:
        >>> print(octkeras.compare("runs/tuned", "runs/finetuned", metric="balanced_accuracy"))
        >>> print(octkeras.compare("runs/tuned", "clinic.xlsx", column="thickness", positive=["DME"]))
    """
    if out is not None:
        require_free(Path(out).expanduser())
    given = [run.path if isinstance(run, Run | Evaluation) else run for run in runs]
    if not all(isinstance(each, str | Path) for each in given):
        raise UserError("`compare` takes runs, and paths. Save a DataFrame as CSV, and give its path.")
    paths = [Path(each).expanduser() for each in given]
    if column is not None:
        if len(paths) != 2 or paths[1].is_dir():
            raise UserError("--column needs one run and then one table, as in `compare RUN TABLE --column NAME`.")
        table: ComparisonTable = compare_with_column(Run(paths[0]), paths[1], column, names(positive), metric)
    elif positive or any(path.is_file() for path in paths[1:]):
        raise UserError("A table, and --positive, need --column NAME: the column to set the run beside.")
    else:
        table = _of_runs(list(map(Run, paths)), metric)
    if out is not None:
        table.write(Path(out).expanduser())
    return table


def _of_runs(opened: Sequence[Run], metric: str | None) -> ComparisonTable:
    if len(opened) < 2:
        raise UserError("A comparison needs at least two runs. Give the run folders one after the other.")
    if len({bool(run.classes) for run in opened}) > 1:
        raise UserError("One run predicts a number and another classes. Compare runs that predict the same label.")
    metric = metric or opened[0].record.task.headline
    rows: dict[str, list[Run]] = defaultdict(list)
    for run in opened:
        if not run.record.evaluation:
            run.file("model.keras")
        request = {name: value for name, value in run.record.request.items() if name not in ("seed", "the split")}
        request["from"] = bool(request.get("from"))  # each seed starts from a run of its own
        rows[key_of(request, len(run.trials))].append(run)
    groups = [sorted(group, key=_seed) for group in rows.values()]
    repeats_a_seed = any(len({_seed(run) for run in group}) < len(group) for group in groups)
    if len(groups) == 1 or repeats_a_seed or len({len(group) for group in groups}) > 1:
        groups = [[run] for run in opened]
    entries = [Entry(str(group[0].path), "", group, metric) for group in groups]
    return tabulate(entries, by_eye=differ_in_images(opened))


def _seed(run: Run) -> int:
    return run.record.recipe.seed if run.record.recipe else 0
