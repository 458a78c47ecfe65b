"""The heat maps of predicted scans, and the folder that `predict --heatmaps` writes them to."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ...data.readers.discovery import HEATMAPS_MARKER
from ...evaluation.predictions import Predictions
from ...inference.heat import explained_classes, overlay, unfamiliar_map
from ...inference.heatmap_names import map_names
from ...inference.predictor import picture_for
from ...inference.stored_model import explainer_of
from ...report.heatmap_sheet import heatmap_sheet
from ...report.wording import in_prose
from ...runs.run import Run
from ...support import files
from ...support.console import with_progress
from ...support.errors import UserError

_BATCH = 8


def heatmaps_of(
    run: Run, scans: Predictions, target: str | None = None
) -> Iterator[tuple[int, list[tuple[np.ndarray, np.ndarray]]]]:
    """For each scan, the column that is explained and its maps: of `target`, or else of its likeliest disease."""
    explainer, policy = explainer_of(run), run.record.policy
    if not explainer:
        raise UserError(
            "This model's backbone gives a vector, not a map, so it has no heat maps. Leave out --heatmaps."
        )
    # A finding that is predicted comes before a likelier one that is not.
    predicted = scans.verdicts(policy).chosen if scans.classes else 0
    classes = explained_classes(scans.probabilities + predicted, policy.healthy, scans.task.outputs)
    if target is not None:
        classes = [scans.classes.index(target)] * len(classes)
    batches = (slice(start, start + _BATCH) for start in range(0, len(classes), _BATCH))
    drawn = (maps for batch in batches for maps in explainer.maps(scans.cases[batch], classes[batch]))
    return zip(classes, with_progress("Drawing heat maps", drawn, len(classes)), strict=True)


def write_heatmaps(run: Run, scans: Predictions, folder: Path) -> None:
    """Write where the model looked in each scan, as PNG and SVG, and a PNG of any part that is out of distribution."""
    drawn = heatmaps_of(run, scans)
    files.write(folder / HEATMAPS_MARKER, "")
    names = map_names([case.id for case in scans.cases])
    answers = replace(scans, undiagnosed=()).answers(run.record.policy)
    for row, (column, maps) in enumerate(drawn):
        explained, answer = scans.task.explained(column), answers[row]
        probability = None if answer.estimate else scans.probabilities[row, column]
        remark = f"The answer is {in_prose(answer.predicted or ['no finding'])}."
        remark += " The model is unsure." if answer.unsure else ""
        for position, (picture, heat) in enumerate(maps):
            name = f"{names[row]}.branch-{position}" if len(maps) > 1 else names[row]
            overlaid = overlay(picture, heat)
            with files.atomic_path(folder / f"{name}.png") as partial:
                Image.fromarray(overlaid).save(partial)
            files.write(folder / f"{name}.svg", heatmap_sheet(picture, overlaid, explained, probability, remark))
    _draw_unfamiliar(run, scans, names, folder)


def _draw_unfamiliar(run: Run, scans: Predictions, names: list[str], folder: Path) -> None:
    if scans.unfamiliar_columns is None:
        return
    spec = next(spec for spec in run.inputs if spec.modality == "oct")
    for case, name, excess in zip(scans.cases, names, scans.unfamiliar_columns, strict=True):
        if excess.any():
            picture = picture_for(case, spec)
            with files.atomic_path(folder / f"{name}.unfamiliar.png") as partial:
                Image.fromarray(overlay(picture, unfamiliar_map(excess, picture, spec))).save(partial)
