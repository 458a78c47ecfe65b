"""From a plain CSV file of images and records to cases, for an exported model, which has no other reader of tables."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.dataset import Case, ImageRef, Omission
from ..data.names import eye_named
from ..data.readers.discovery import cases_in
from ..data.readers.tables.headers import key_of, usual_keys
from ..support.errors import UserError


def read_records_table(path: Path, modalities: Sequence[str]) -> tuple[list[Case], list[Omission]]:
    """The cases of a table with the column `image`, and `fundus` for two modalities. Paths start at its folder."""
    header, *rows = _rows(path)
    keys = list(map(key_of, header))
    roles = ["image", "fundus"] if len(modalities) > 1 else ["fundus" if modalities[0] in keys else "image"]
    place = {role: keys.index(found[0]) for role in (*roles, "patient", "eye") if (found := usual_keys(role, keys))}
    if absent := [role for role in roles if role not in place]:
        raise UserError(f"'{path}' has no column {absent[0]}. Name the columns in its first line.")
    cases, omitted = [], list[Omission]()
    for number, row in enumerate(rows, start=1):
        if any(row[len(header) :]):
            raise UserError(f"Row {number} of '{path}' has more cells than the header. Quote a cell with a comma.")
        row += [""] * (len(header) - len(row))
        cell = {role: row[position] for role, position in place.items()}
        image, *photograph = (path.parent / cell[role].replace("\\", "/") for role in roles)
        name = cell[roles[0]] or f"row {number}"
        if not all(each.is_file() for each in (image, *photograph)):
            omitted.append(Omission(name, "missing", "write each file's path from the table's folder"))
            continue
        for case in cases_in(image, name, omitted, "oct" if photograph else modalities[0]):
            images = {**case.images, "fundus": ImageRef(photograph[0])} if photograph else case.images
            facts: dict[str, Any] = {
                "patient": cell.get("patient") or case.patient,
                "eye": eye_named(cell.get("eye", "")) or case.eye,
            }
            cases.append(replace(case, images=images, columns=dict(zip(header, row, strict=False)), **facts))
    return cases, omitted


def _rows(path: Path) -> list[list[str]]:
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        separator = max(",;\t", key=text.partition("\n")[0].count)
        rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=separator)]
    except OSError as error:
        raise UserError(f"Cannot read '{path}': {error.strerror}. Check the path.") from None
    except (UnicodeDecodeError, csv.Error):
        raise UserError(f"Cannot read '{path}' as a table. Save it as CSV UTF-8.") from None
    return [row for row in rows if any(row)] or [[]]
