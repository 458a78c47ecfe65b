"""The folder that `predict --heatmaps` writes."""

from pathlib import Path

from PIL import Image

from ...data.readers.discovery import HEATMAPS_MARKER
from ...evaluation.predictions import Predictions
from ...inference.heat import overlay, unfamiliar_map
from ...inference.heatmap_names import map_names
from ...inference.predictor import picture_for
from ...inference.stored_model import explainer_of
from ...report.heatmap_sheet import heatmap_sheet
from ...runs.run import Run
from ...support import files
from ...support.console import with_progress
from ...support.errors import UserError

_BATCH = 8


def write_heatmaps(run: Run, scans: Predictions, folder: Path) -> None:
    """Write where the model looked in each scan, as PNG and SVG, and a PNG of any part that is out of distribution."""
    explainer = explainer_of(run)
    if not explainer:
        raise UserError(
            "This model's backbone gives a vector, not a map, so it has no heat maps. Leave out --heatmaps."
        )
    files.write(folder / HEATMAPS_MARKER, "")
    names, verdicts = map_names([case.id for case in scans.cases]), scans.verdicts(run.record.policy)
    # The likeliest of the predicted classes, or of all if none is predicted.
    classes = (scans.probabilities + verdicts.chosen).argmax(axis=1).tolist()
    batches = (slice(start, start + _BATCH) for start in range(0, len(names), _BATCH))
    drawn = (maps for batch in batches for maps in explainer.maps(scans.cases[batch], classes[batch]))
    for row, maps in enumerate(with_progress("Drawing heat maps", drawn, len(names))):
        explained, probability = scans.classes[classes[row]], scans.probabilities[row, classes[row]]
        remark = "The model is unsure of this image." if verdicts.unsure[row] else ""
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
