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
from ...support.console import counting
from ...support.errors import UserError


def write_heatmaps(run: Run, scans: Predictions, folder: Path) -> None:
    _draw_evidence(run, scans, folder)
    _draw_unfamiliar(run, scans, folder)


def _draw_evidence(run: Run, scans: Predictions, folder: Path) -> None:
    explainer = explainer_of(run)
    if not explainer:
        raise UserError(
            "This model's backbone gives a vector, not a map, so it has no heat maps. Leave out --heatmaps."
        )
    files.write(folder / HEATMAPS_MARKER, "")
    names, verdicts = map_names([case.id for case in scans.cases]), scans.verdicts(run.record.policy)
    # The likeliest of the predicted classes, or of all if none is predicted.
    classes = (scans.probabilities + verdicts.chosen).argmax(axis=1).tolist()
    with counting("Drawing heat maps", len(names)) as advance:
        for start in range(0, len(names), 8):
            some = slice(start, start + 8)
            for row, maps in enumerate(explainer.maps(scans.cases[some], classes[some]), start):
                explained, probability = scans.classes[classes[row]], scans.probabilities[row, classes[row]]
                remark = "The model is unsure of this image." if verdicts.unsure[row] else ""
                for position, (picture, heat) in enumerate(maps):
                    name = f"{names[row]}.branch-{position}" if len(maps) > 1 else names[row]
                    overlaid = overlay(picture, heat)
                    with files.publishing(folder / f"{name}.png") as partial:
                        Image.fromarray(overlaid).save(partial)
                    files.write(
                        folder / f"{name}.svg", heatmap_sheet(picture, overlaid, explained, probability, remark)
                    )
                advance(1)


def _draw_unfamiliar(run: Run, scans: Predictions, folder: Path) -> None:
    if scans.unfamiliar_columns is None:
        return
    spec, names = next(spec for spec in run.inputs if spec.modality == "oct"), map_names([c.id for c in scans.cases])
    for case, name, excess in zip(scans.cases, names, scans.unfamiliar_columns, strict=True):
        if excess.any():
            picture = picture_for(case, spec)
            with files.publishing(folder / f"{name}.unfamiliar.png") as partial:
                Image.fromarray(overlay(picture, unfamiliar_map(excess, picture, spec))).save(partial)
