"""`octkeras.embed`: the features that a run's classifier sees, for analyses of your own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.dataset import Omission
from ..data.formats.images import digest, fault_of
from ..engine.plan.options import PathLike
from ..engine.plan.other_data import require_modalities
from ..engine.predict.given_images import Images, given_images
from ..models.start import start_keras
from ..runs.run import Run, as_run
from ..support.cache import made_cache_folder
from ..support.console import say, with_progress
from ..support.errors import UserError
from ..support.threads import in_threads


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
        run: A finished run, or its folder.
        *paths: What `predict` takes: images, volumes, folders, a table, a DataFrame, or a list of paths or arrays.
        cache_dir: Where prepared scans and features are kept.

    Returns:
        The names as `images`, and an array with a row for each as `features`. An unreadable file has no row.

    Example:
        >>> embedding = octkeras.embed("runs/mine", "scans")
        >>> pandas.DataFrame(embedding.features, index=embedding.images)
    """
    run = as_run(run)
    run.file("model.keras")
    cache, modalities = made_cache_folder(cache_dir), sorted({spec.modality for spec in run.inputs})
    with given_images(paths, modalities[0]) as given:
        refs = [ref for case in given.cases for ref in case.images.values()]
        checked = with_progress("Checking the images", in_threads(fault_of, refs), len(refs))
        found = dict(zip(refs, checked, strict=True))
        digests = {ref: digest(ref) for ref in refs if not found[ref]}
        cases, omitted = [], list(given.omitted)
        for case in given.cases:
            require_modalities(run, case.images)
            if faults := [str(found[ref]) for ref in case.images.values() if ref not in digests]:
                omitted.append(Omission(case.id, "unreadable", faults[0]))
            elif len(case.images) == 1:  # a table does not say whether it lists scans or photographs
                cases.append(replace(case, images=dict(zip(modalities, case.images.values(), strict=True))))
            else:
                cases.append(case)
        for omission in omitted:
            say(str(omission))
        if not cases:
            raise UserError("No image could be read. Check the paths, and the messages above.")
        start_keras()
        from ..training.unfrozen import cached_features

        features = np.concatenate(list(cached_features(run.network(), cases, digests, cache)))
    answers = given.answers(cases)
    return Embedding([image for _, image in answers], features[[row for row, _ in answers]])
