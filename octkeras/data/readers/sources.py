"""DATA in any of its forms: a path, or in Python a DataFrame."""

from os import PathLike
from pathlib import Path
from typing import TypeGuard

from ...support.errors import UserError
from ..dataset import Dataset
from .frames import Frame, is_frame, read_frame
from .read import read_dataset

Data = str | Path | Frame


def is_path(data: object) -> TypeGuard[str | Path]:
    return isinstance(data, str | PathLike)


def read_data(data: Data, label: str | None = None, *, labelled: bool = True) -> Dataset:
    if is_path(data):
        return read_dataset(Path(data).expanduser(), label, labelled=labelled)
    if is_frame(data):
        return read_frame(data, label, labelled=labelled)[0]
    raise UserError(
        f"DATA is a {type(data).__name__} here. Give the path of a folder, a table or a manifest; "
        "or a pandas DataFrame with the columns `image` and `label`."
    )
