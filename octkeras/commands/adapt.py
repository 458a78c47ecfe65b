"""`octkeras adapt`: a finished model and a few labels of another site in, a run for that site out."""

from collections.abc import Mapping, Sequence

from ..data.readers.sources import Data
from ..engine.launch import launch
from ..engine.plan.adaptation import plan_adaptation
from ..engine.plan.options import Options, PathLike
from ..runs.run import Run, as_run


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
    options = Options(out=out, label=label, order=order, unlabelled=unlabelled, seed=seed)
    options |= Options(positive=positive, sensitivity=sensitivity, level=level, healthy=healthy, cache_dir=cache_dir)
    options["pseudonymize"] = pseudonymize or parent.record.pseudonymized
    return launch(plan_adaptation(parent, data, mapping or {}, other_patients, options), options)
