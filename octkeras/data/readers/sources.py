"""From DATA in either form, a path or a DataFrame, to a `Dataset`. pandas is never imported here."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeGuard

from ...support.errors import UserError
from ..dataset import Dataset, is_marked_synthetic
from .as_given import AsGiven
from .discovery import Listing
from .manifest import Manifest, Part
from .read import read_as_stated, read_dataset
from .tables.locating import Locator
from .tables.sheets import MAX_ROWS, Sheet, is_image_name

SOURCE = Path("DataFrame")  # stands where a table's path would, in messages and in a run's default name


class DataFrame(Protocol):
    """What is used of a DataFrame, so that type checkers need no pandas."""

    @property
    def index(self) -> Any: ...

    @property
    def columns(self) -> Any: ...

    def reset_index(self, *, drop: bool) -> Any: ...


Data = str | Path | DataFrame


def is_path(data: object) -> TypeGuard[str | Path]:
    """Whether DATA is a path."""
    return isinstance(data, str | PathLike)


def read_data(data: Data, label: str | None = None, *, labelled: bool = True, regression: bool = False) -> Dataset:
    """From a path or a DataFrame to a `Dataset`, with the arguments of `read_dataset`."""
    if is_path(data):
        return read_dataset(Path(data).expanduser(), label, labelled=labelled, regression=regression)
    if is_frame(data):
        return read_frame(data, label, labelled=labelled, regression=regression)[0]
    raise UserError(
        f"DATA is a {type(data).__name__} here. Give the path of a folder, a table or a manifest; "
        "or a pandas DataFrame with the columns `image` and `label`."
    )


def is_frame(data: object) -> TypeGuard[DataFrame]:
    """Whether DATA is a DataFrame. Whoever has one has imported pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def read_frame(
    frame: DataFrame,
    label: str | None = None,
    *,
    labelled: bool = True,
    regression: bool = False,
    covariates: Sequence[str] = (),
) -> tuple[Dataset, list[object]]:
    """The data set, in which an image's id is its cell, and the cells of the column that names the images.

    Paths are absolute, or relative to the working folder. That folder is not searched, since it may be a whole disk.
    """
    content = frame.reset_index(drop=all(name is None or name in frame.columns for name in frame.index.names))
    sheet, locator = _sheet(content), Locator(Path.cwd(), Listing(Path.cwd()))
    locator.sheets[SOURCE.name] = [sheet]
    try:
        stated = Manifest(oct=Part(table=SOURCE.name), label=label, regression=regression)
        dataset, _, [table] = read_as_stated(SOURCE, stated, locator, labelled=labelled, covariates=covariates)
    except UserError:
        named = [cell for _, cells in sheet.rows for cell in cells if is_image_name(cell)]
        if any(locator.find(cell, ".") or locator.find(cell.partition("#")[0], ".") for cell in named):
            raise
        example = f", such as '{named[0]}'" if named else ""
        raise UserError(
            f"No image that the DataFrame names can be found{example}. Give it a column `image` of whole paths, "
            f"absolute or relative to the working folder '{locator.base}'."
        ) from None
    names = AsGiven(table.typed_names())
    folders = {ref.path.parent.resolve() for case in dataset.cases for ref in case.images.values()}
    dataset = replace(
        dataset,
        cases=sorted(names.cases(dataset.cases), key=lambda case: case.id),
        unlabelled=names.cases(dataset.unlabelled),
        omitted=names.omissions(dataset.omitted),
        synthetic=is_marked_synthetic({above for folder in folders for above in (folder, *folder.parents[:2])}),
    )
    return dataset, content.iloc[:, table.image_position].tolist()


def _sheet(content: Any) -> Sheet:
    """Cells as text, and empty where pandas has no value. A row's line number is its position, as for `iloc`."""
    if not 0 < len(content) <= MAX_ROWS:
        raise UserError(f"The DataFrame has {len(content):,} rows. Give one row for each image, {MAX_ROWS:,} at most.")
    values = content.astype(object).where(content.notna(), "").itertuples(index=False, name=None)
    rows = [(line, [str(value).strip() for value in row]) for line, row in enumerate(values)]
    return Sheet(SOURCE, None, [str(name).strip() for name in content.columns], rows)
