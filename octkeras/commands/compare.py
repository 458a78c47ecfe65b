"""`octkeras compare`: finished runs in one table, with paired tests."""

from collections import defaultdict
from pathlib import Path

from ..engine.evaluate.comparison import Entry, differ_in_images, tabulate
from ..engine.plan.options import PathLike
from ..report.comparison import ComparisonTable
from ..runs.lock import require_free
from ..runs.run import Run, as_run
from ..support.cache import key_of
from ..support.errors import UserError
from .evaluate import Evaluation


def compare(
    *runs: Run | Evaluation | PathLike, metric: str = "accuracy", out: PathLike | None = None
) -> ComparisonTable:
    """Compare finished runs on the same test patients. Runs that differ only in their seed make one row.

    Args:
        *runs: Two or more runs or evaluations, or their folders. Each is tested against the first. Runs on scans
            and on photographs are compared over the eyes that they share.
        metric: A key of metrics.json, such as "kappa" or "classes.DME.auroc".
        out: A new or empty folder for the table, as CSV and Markdown.

    Returns:
        The table. Print it, or read its `rows`.

    Example:
        >>> print(octkeras.compare("runs/tuned", "runs/finetuned", metric="balanced_accuracy"))
    """
    if len(runs) < 2:
        raise UserError("A comparison needs at least two runs. Give the run folders one after the other.")
    if out is not None:
        require_free(Path(out).expanduser())
    rows: dict[str, list[Run]] = defaultdict(list)
    opened = [as_run(run.path if isinstance(run, Evaluation) else run) for run in runs]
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
    table = tabulate(
        [Entry(str(group[0].path), "", group, metric) for group in groups], by_eye=differ_in_images(opened)
    )
    if out is not None:
        table.write(Path(out).expanduser())
    return table


def _seed(run: Run) -> int:
    return run.record.recipe.seed if run.record.recipe else 0
