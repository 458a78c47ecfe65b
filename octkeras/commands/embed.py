"""`octkeras.embed`: the features that a run's classifier sees, or a backbone gives, for analyses of your own."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.plan.options import PathLike
from ..engine.plan.other_data import require_modalities
from ..engine.predict.checked_images import CheckedImages, checked
from ..engine.predict.given_images import Images, given_images
from ..models.backbones.registry import BACKBONES
from ..models.start import start_keras
from ..resolve import frozen_recipe
from ..runs.record import RECORD_FILE
from ..runs.run import Run, as_run
from ..support.cache import made_cache_folder
from ..support.console import say
from ..support.errors import UserError, unknown


@dataclass(frozen=True)
class Embedding:
    """What `embed` returns: the images' names, and their features."""

    images: list[Any]  # named and ordered as `predict` names and orders them
    features: np.ndarray  # float32, with a row for each image

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.features, dtype=dtype, copy=copy)


def embed(run: Run | PathLike, *paths: Images, cache_dir: PathLike | None = None) -> Embedding:
    """Give the features that enter a run's head. They come from the cache, or are computed and added to it.

    Args:
        run: A finished run, or its folder. Or a backbone's name or .keras file, used as the default recipe would.
        *paths: What `predict` takes: images, volumes, folders, a table, a DataFrame, or a list of paths or arrays.
        cache_dir: Where prepared scans and features are kept.

    Returns:
        The names as `images`, and an array with a row for each as `features`. An unreadable file has no row.

    Example:
        >>> embedding = octkeras.embed("resnet18", "scans")
        >>> pandas.DataFrame(embedding.features, index=embedding.images)
    """
    source = _run_or_backbone(run)
    cache = made_cache_folder(cache_dir)
    modality = min(spec.modality for spec in source.inputs) if isinstance(source, Run) else "oct"
    with given_images(paths, modality) as given:
        images = checked(given)
        for omission in images.omitted:
            say(str(omission))
        if not images.cases:
            raise UserError("No image could be read. Check the paths, and the messages above.")
        if isinstance(source, Run):
            features = np.concatenate(list(_of_run(source, images, modality, cache)))
        else:
            features = np.concatenate(list(_of_backbone(source, images, cache)))
    answers = given.answers(images.cases)
    return Embedding([image for _, image in answers], features[[row for row, _ in answers]])


def _run_or_backbone(given: Run | PathLike) -> Run | str:
    """A run in a folder that has a backbone's name is meant before that backbone."""
    if not isinstance(given, Run) and not (Path(given).expanduser() / RECORD_FILE).exists():
        name = str(given)
        if name.lower() in BACKBONES or name.lower().endswith(".keras"):
            frozen_recipe(name, "oct")  # one with no weights is refused before the images are read
            return name
        if Path(name).name == name and not Path(name).exists():
            raise unknown("run folder or backbone", name, BACKBONES)
    run = as_run(given)
    run.file("model.keras")
    return run


def _of_run(run: Run, images: CheckedImages, modality: str, cache: Path) -> Iterator[np.ndarray]:
    for case in images.cases:
        require_modalities(run, case.images)
    start_keras()
    from ..training.unfrozen import cached_features

    return cached_features(run.network(), images.taken_for(modality), images.digests, cache)


def _of_backbone(backbone: str, images: CheckedImages, cache: Path) -> Iterator[np.ndarray]:
    if len(images.cases[0].images) > 1:
        raise UserError("The data pairs scans with photographs, and a backbone reads one kind. Give one of them.")
    start_keras()
    from ..training.frozen import FrozenFeatures

    recipe, cases = frozen_recipe(backbone, images.modality), images.taken_for(images.modality)
    return FrozenFeatures(recipe, cases, images.digests, cache).of(range(len(cases)))
