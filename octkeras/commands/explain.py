"""`octkeras.explain`: heat maps as arrays, for figures and measurements of your own."""

from collections.abc import Sequence

import numpy as np

from ..data.dataset import Omission
from ..engine.plan.options import PathLike
from ..engine.plan.other_data import require_modalities
from ..engine.plan.records import with_records_for
from ..engine.predict.given_images import Images, given_images
from ..engine.predict.heatmap_files import heatmaps_of
from ..evaluation.healthy import class_named
from ..inference.predictor import embed_files, picture_for, predictions_for_files, require_answers
from ..inference.stored_model import detector_of, runner_of
from ..runs.run import Run, as_run
from ..support.console import say, with_progress
from ..support.errors import UserError, unknown


def explain(run: Run | PathLike, paths: Images, target: str | float | None = None) -> list[np.ndarray]:
    """Give a heat map for each picture: where a run's model found evidence for a class.

    Args:
        run: A finished run, or its folder.
        paths: What `predict` takes: an image, a volume, a folder, a table, a DataFrame, or a list of paths or arrays.
        target: The class to explain. By default it is each picture's likeliest one, apart from the healthy class.
            A regression takes none.

    Returns:
        A float32 array for each row that `predict` gives, of that picture's height and width. Values run from 0 to 1 on
        one scale, so a healthy scan's stay low. What is no macular B-scan has only zeros. A paired model gives two
        arrays a row: the scan's, and then the photograph's.

    Example:
        >>> [heat] = octkeras.explain("runs/mine", "scan.png", target="DME")
        >>> row, column = numpy.unravel_index(heat.argmax(), heat.shape)
    """
    run = as_run(run)
    if target is not None and not run.classes:
        raise UserError(f"`target` names a class. This run's maps show what spoke for {run.record.task.explained(0)}.")
    name = class_named(None if target is None else str(target), run.classes)
    if target is not None and name is None:
        raise unknown("class", str(target), run.classes)
    specs = {spec.modality: spec for spec in sorted(run.inputs, key=lambda spec: spec.modality != "oct")}
    with given_images([paths], min(specs), covariates=run.covariates) as given:
        cases, unread = with_records_for(run, given.cases), list[Omission]()
        if cases:
            require_modalities(run, cases[0].images)
        embedded = embed_files(runner_of(run), run.inputs, cases, unread.append, say, run.covariates)
        embedded = with_progress("Predicting", embedded, len(cases))
        scans = predictions_for_files(embedded, run.record.task, detector_of(run), cases, unread)
        _report([*given.omitted, *unread], given.items)
        require_answers(scans)

        heats: dict[tuple[str, str], list[np.ndarray]] = {}
        mapped = [branch.modality for n, branch in enumerate(run.recipe.branches) if run.record.weights[n].map]
        for case, (_, maps) in zip(scans.cases, heatmaps_of(run, scans, name), strict=True):
            for modality, (_, heat) in zip(mapped, maps, strict=True):
                heats.setdefault((case.id, modality), []).append(heat)
        return [
            np.mean(heats[cases[row].id, modality], axis=0)
            if (cases[row].id, modality) in heats
            else np.zeros(picture_for(cases[row], spec).shape[:2], np.float32)
            for row, _ in given.answers(cases)
            for modality, spec in specs.items()
        ]


def _report(omitted: Sequence[Omission], listed: Sequence[object]) -> None:
    """Name what was left out, and refuse a gap in a list, which would give each later picture another's map."""
    names = set(map(str, listed))
    for omission in omitted:
        if omission.image in names and omission.reason != "second-copy":
            raise UserError(f"{omission}. Take it out of the list, so that each picture gets its own heat map.")
        say(str(omission))
