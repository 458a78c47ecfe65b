"""The teachers' answers to each view, kept on disk, so that the student can see a view many times."""

from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from sklearn.decomposition import PCA

from octkeras.support import files

from .lesson import GRID, on_grid, with_maps

CHUNK = 200  # views in a file
_AT_ONCE = 8  # views; their maps stay in the processor's cache
_MOST_DEVIATIONS = 10
_SAMPLE_CHUNKS = 3  # that give the means, deviations and axes
_CHANNELS_AN_AXIS = 4  # predicting every channel would cost as much as the student itself


def ask(teacher: keras.Model, folder: Path, views: int, pixels_of: Callable[[range], np.ndarray]) -> None:
    """Store a branch's features and maps for each view that `folder` lacks, as one row of float16."""
    features, *maps = with_maps(teacher).outputs
    row = keras.layers.Concatenate()([features, keras.layers.Flatten()(on_grid(maps))])
    model = keras.Model(teacher.input, row)
    for first in range(0, views, CHUNK):
        if not (path := folder / f"{first:07}.npy").exists():
            pixels = pixels_of(range(first, min(first + CHUNK, views)))
            rows = np.concatenate(
                [model.predict_on_batch(pixels[n:][:_AT_ONCE]) for n in range(0, len(pixels), _AT_ONCE)]
            )
            with files.atomic_path(path) as partial, partial.open("wb") as file:
                np.save(file, rows.astype(np.float16))


class Answers:
    """One teacher's stored answers, standardized, with the maps on their first principal axes."""

    def __init__(self, folder: Path, features: int) -> None:
        chunks = [np.load(path, "r") for path in sorted(folder.glob("*.npy"))]
        first = np.concatenate(chunks[:_SAMPLE_CHUNKS])

        def cells(rows: np.ndarray) -> np.ndarray:
            return rows[:, features:].reshape(len(rows) * GRID[0] * GRID[1], -1)

        of_features, of_cells = _standardizing(first[:, :features]), _standardizing(cells(first))
        sample = of_cells(cells(first))
        pca = PCA(min(sample.shape[1] // _CHANNELS_AN_AXIS, len(sample)), random_state=0).fit(sample)
        axes = pca.components_.T / _CHANNELS_AN_AXIS**0.5  # which leaves a mean variance near 1
        self.features = np.concatenate([of_features(rows[:, :features]) for rows in chunks])
        maps = np.concatenate([(of_cells(cells(rows)) @ axes).astype(np.float16) for rows in chunks])
        self.maps = maps.reshape(len(self.features), *GRID, -1)


def _standardizing(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    mean, deviation = sample.astype(np.float32).mean(axis=0), sample.astype(np.float32).std(axis=0) + 1e-3
    return lambda rows: ((rows - mean) / deviation).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


def with_answers(batch: dict[str, np.ndarray], teachers: Sequence[Answers]) -> dict[str, np.ndarray]:
    """A batch with the teachers' `maps` side by side, and their mean `likeness` of each pair of its views."""
    numbers, mirrored = batch["number"], batch["mirrored"]
    features = [teacher.features[numbers] for teacher in teachers]
    maps = np.concatenate([teacher.maps[numbers] for teacher in teachers], axis=-1, dtype=np.float32)
    maps[mirrored] = maps[mirrored, :, ::-1]
    centred = [part - part.mean(axis=0) for part in features]  # as the student's are
    likeness = np.mean([part @ part.T / part.shape[1] for part in centred], axis=0)
    known = {name: array for name, array in batch.items() if name not in ("number", "mirrored")}
    return known | {"maps": maps, "likeness": likeness}
