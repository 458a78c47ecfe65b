"""`octkeras.prepare`: one picture in, a model's input out."""

import numpy as np

from ..data import prepare as preparation
from ..data.formats.images import read_image
from ..data.prepare import Input
from ..engine.plan.options import PathLike, draft_of
from ..engine.predict.checked_images import checked
from ..engine.predict.given_images import given_images
from ..recipe import Recipe, Side
from ..resolve import input_for
from ..runs.run import Run, as_run
from ..support.errors import UserError

Size = Side | tuple[Side, Side] | None


def prepare(
    image: PathLike | np.ndarray,
    run: Run | PathLike | None = None,
    *,
    size: Size = None,
    recipe: Recipe | PathLike = "default",
    modality: str | None = None,
) -> np.ndarray:
    """Prepare one picture as `datasets` does, or as a run's model needs it. Resizing alone gives far worse answers.

    Args:
        image: A file of one picture, or an array: (height, width), or (height, width, 3) in RGB.
        run: A finished run, or its folder, whose `model()` the pixels are for.
        size: The height and width to give; by default the recipe's. For a run with several inputs, which of them.
        recipe: Without a run, whose preparation to use: a name, or a YAML file.
        modality: "oct" or "fundus". By default the run's; else a picture in colour is taken for a photograph.

    Returns:
        uint8 pixels, (height, width, 1) for a scan and (height, width, 3) for a photograph.

    Example:
        >>> run.model().predict(octkeras.prepare("scan.png", run)[None])
    """
    if isinstance(run, int | tuple | list):
        raise UserError(f"The second argument is a run. Write size={run}.")
    spec = None if run is None else _input_of(as_run(run), size, modality)
    with given_images([image], spec.modality if spec else modality or "oct") as given:
        if len(given.cases) > 1:
            raise UserError(f"`prepare` takes one picture, and that holds {len(given.cases):,}. Give them one by one.")
        images = checked(given)
        if not images.cases:
            raise UserError(str(images.omitted[0]) if images.omitted else "There is no picture there. Give a scan.")
        spec = spec or input_for(draft_of(recipe, {}), modality or images.modality, size)
        return preparation.prepare(read_image(images.taken_for(spec.modality)[0].images[spec.modality]), spec)


def _input_of(run: Run, size: Size, modality: str | None) -> Input:
    shape = size and tuple(np.broadcast_to(size, 2).tolist())
    fitting = [each for each in run.inputs if modality in (None, each.modality) and shape in (None, each.size)]
    if len(fitting) != 1:
        inputs = " and ".join(f"modality='{each.modality}', size={each.size}" for each in run.inputs)
        raise UserError(f"The model of '{run.path}' takes {inputs}. Name one input that it has.")
    return fitting[0]
