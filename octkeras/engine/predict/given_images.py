"""The images that `predict` and `embed` are given, in the caller's order and under the caller's names."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.covariates import Covariate
from ...data.dataset import Case, ImageRef, Omission
from ...data.readers.as_given import AsGiven
from ...data.readers.discovery import find_images
from ...data.readers.manifest import MANIFEST_SUFFIXES
from ...data.readers.read import READERS, reading_of
from ...data.readers.slice_folders import with_eyes_as_volumes
from ...data.readers.sources import Data, is_frame, is_path, read_frame
from ...data.readers.tables.sheets import TABLE_SUFFIXES
from ...data.readers.unread import without_own_photographs
from ...support.console import say
from ...support.errors import UserError

Images = Data | np.ndarray | Iterable[str | Path | np.ndarray]
_DESCRIPTIONS = frozenset({*MANIFEST_SUFFIXES, *READERS})
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class GivenImages:
    """The cases that a caller's images make, those that were left out, and the order to answer in."""

    cases: list[Case]
    omitted: list[Omission]
    healthy: str | None = None  # the class that a manifest calls healthy
    items: Sequence[object] = ()  # of a list or a table, in their order; a case's id is the text of one

    def answers(self, cases: Sequence[Case]) -> list[tuple[int, Any]]:
        """Each row of the answer, as a position in `cases` and an `image`. An item given twice is answered twice."""
        if not self.items:
            return [(row, case.id) for row, case in enumerate(cases)]
        texts = [str(item).strip() for item in self.items]
        names = AsGiven((spelling, text) for text in texts for spelling in (text, text.rstrip("/\\")))
        rows_of = defaultdict(list)
        for row, case in enumerate(cases):
            holder = names.holder(case.id)
            rows_of[holder and holder.rstrip("/\\")].append(row)
        # The files of a lone folder are named relative to it, and so belong to no item.
        answers: list[tuple[int, Any]] = [(row, cases[row].id) for row in rows_of[None]]
        for item, text in zip(self.items, texts, strict=True):
            answers += [(row, item if cases[row].id == text else cases[row].id) for row in rows_of[text.rstrip("/\\")]]
        return answers


@contextmanager
def given_images(
    sources: Sequence[Images], modality: str, folders_as_volumes: bool = False, covariates: Sequence[Covariate] = ()
) -> Iterator[GivenImages]:
    """From paths, arrays, a table or a DataFrame, to their cases, which keep the columns of any `covariates`.

    Arrays are read as files are, from a temporary folder that lasts as long as the context.
    """
    columns = [each.name for each in covariates]
    if len(sources) == 1 and is_frame(sources[0]):
        dataset, cells = read_frame(sources[0], labelled=False, covariates=columns)
        unanswered = [each for each in dataset.omitted if each.reason != "second-copy"]
        yield GivenImages(list(dataset.cases), without_own_photographs(unanswered, dataset.cases), items=cells)
        return
    items = [item for source in sources for item in _items(source)]
    if not items:
        raise UserError("There is no image to answer for. Give images, a folder or a table after the run.")
    if len(items) == 1 and is_path(items[0]) and _is_table(path := Path(items[0]).expanduser()):
        yield _from_table(path, columns)
        return
    with tempfile.TemporaryDirectory(prefix="octkeras-") as folder:
        given = _from_files([os.fspath(item) for item in items if is_path(item)], modality, folders_as_volumes)
        arrays = [_saved(item, n, Path(folder), modality) for n, item in enumerate(items) if not is_path(item)]
        names = [os.fspath(item) if is_path(item) else n for n, item in enumerate(items)]
        listed = not all(map(is_path, sources))
        yield replace(given, cases=[*given.cases, *arrays], items=names if listed else ())


def _items(source: Any) -> list[Any]:
    if is_path(source) or _is_picture(source):
        return [source]
    if is_frame(source):
        raise UserError("A DataFrame must be given alone. Join several with `pandas.concat`.")
    is_list = isinstance(source, Iterable) and not isinstance(source, bytes | dict) and getattr(source, "ndim", 1) > 0
    return list(source) if is_list else [source]


def _is_picture(item: object) -> bool:
    if not isinstance(item, np.ndarray) or item.dtype.kind not in "biuf" or not item.size:
        return False
    return item.ndim == 2 or (item.ndim == 3 and item.shape[2] in _CHANNELS)


def _saved(item: Any, position: int, folder: Path, modality: str) -> Case:
    if not _is_picture(item):
        what = f"an array of shape {item.shape} and type {item.dtype}" if isinstance(item, np.ndarray) else repr(item)
        raise UserError(
            f"Item {position} is {what:.100}, and no image. Give paths, a DataFrame, or NumPy arrays of numbers "
            "in the shape (height, width) or (height, width, 3)."
        )
    if item.ndim == 3:
        item = item[..., 0] if item.shape[2] == 1 else item[..., :3]
    path = folder / f"{position}.npz"
    np.savez(path, image=item[None])
    return Case(str(position), {modality: ImageRef(path, 0, "image")})


def _from_files(texts: Sequence[str], modality: str, folders_as_volumes: bool) -> GivenImages:
    paths = [Path(text).expanduser() for text in texts]
    cases, omitted = find_images(paths, modality, folders_as_volumes=folders_as_volumes)
    cases, omitted = with_eyes_as_volumes(cases), without_own_photographs(omitted, cases)
    if len(paths) == 1 and paths[0].is_dir():  # its files are named relative to it
        return GivenImages(cases, omitted)
    names = AsGiven((path.as_posix(), text) for path, text in zip(paths, texts, strict=True))
    return GivenImages(names.cases(cases), names.omissions(omitted))


def _is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in TABLE_SUFFIXES | _DESCRIPTIONS


def _from_table(path: Path, covariates: Sequence[str]) -> GivenImages:
    dataset, _, tables = reading_of(path, labelled=False, covariates=covariates)
    for note in dataset.notes:
        say(note)
    cells = [] if path.suffix.lower() in _DESCRIPTIONS else [pair for table in tables for pair in table.typed_names()]
    omitted = [each for each in without_own_photographs(dataset.omitted, dataset.cases) if each.reason != "unlisted"]
    return GivenImages(
        AsGiven(cells).cases(dataset.cases), omitted, dataset.healthy, list(dict.fromkeys(c for _, c in cells))
    )
