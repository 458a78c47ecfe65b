"""The tables of patient records that are dropped on the served page, and each scan's row in them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from ..data.dataset import Case, Omission
from ..data.names import eye_named, folded
from ..data.readers.tables.headers import header_for, key_of, known_names, usual_keys
from ..data.readers.tables.sheets import TABLE_SUFFIXES, Sheet, read_sheets
from ..engine.plan.records import with_records_for
from ..report.wording import in_prose
from ..runs.run import Run
from ..support.errors import UserError
from ..support.grouping import grouped


class DroppedRecords:
    """The rows of the latest tables. A row is a scan's by its `image`, or else by its `patient` and any `eye`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._rows: list[Case] = []  # with the cell of `image` as the id, and no image

    def take_tables(self, folder: Path) -> None:
        """Read the tables with the model's columns out of a folder of uploads. They replace any earlier ones."""
        paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES]
        rows = []
        for path in paths if self._run.covariates else ():
            try:
                own = [row for sheet in read_sheets(path, partial(known_names, {})) for row in self._rows_of(sheet)]
            except UserError as error:
                raise UserError(str(error).replace(str(path), path.name)) from None
            if own:
                rows += own
                path.unlink()
        self._rows = rows or self._rows

    def joined(self, cases: Sequence[Case]) -> tuple[list[Case], list[Omission]]:
        """The cases that have a row, with its records; and why each of the others gets no answer."""
        if not self._run.covariates:
            return list(cases), []
        by_name = grouped((PurePosixPath(row.id.partition("#")[0]).stem, row) for row in self._rows if row.id)
        by_patient = grouped((row.patient, row) for row in self._rows if row.patient and not row.id)
        found, omitted = [], []
        for case in cases:
            path = PurePosixPath(folded(case.id).partition("#")[0])
            rows = [row for row in by_name.get(path.stem, ()) if _is_one_file(row.id, folded(case.id))]
            rows = rows or [
                row for row in by_patient.get(folded(case.patient or ""), ()) if row.eye in (None, case.eye)
            ]
            if rows and all(row.records == rows[0].records for row in rows):
                found.append(replace(case, records=rows[0].records))
            else:
                cause = "several rows of the records fit it, and differ" if rows else "it has no row of records"
                omitted.append(
                    Omission(case.id, "unreadable", f"{cause}. Drop it again with {table_needed(self._run)}")
                )
        return found, omitted

    def _rows_of(self, sheet: Sheet) -> list[Case]:
        keys = list(map(key_of, sheet.header))
        places = {role: keys.index(own[0]) for role in ("image", "patient", "eye") if (own := usual_keys(role, keys))}
        if not any(header_for(each.name, tuple(sheet.header)) for each in self._run.covariates):
            return []
        if sheet.fault or not places.keys() & {"image", "patient"}:
            raise UserError(
                sheet.fault or f"'{sheet.name}' does not say whose its rows are. Drop {table_needed(self._run)}."
            )
        rows = []
        for line, cells in sheet.rows:
            image, patient, eye = (
                folded(cells[places[role]]) if role in places else "" for role in ("image", "patient", "eye")
            )
            columns = dict(zip(sheet.header, cells, strict=True))
            rows.append((image, Case(f"line {line}", {}, patient=patient, eye=eye_named(eye), columns=columns)))
        read = with_records_for(self._run, [row for _, row in rows])
        return [replace(row, id=image.replace("\\", "/")) for (image, _), row in zip(rows, read, strict=True)]


def table_needed(run: Run) -> str:
    """What to drop beside the scans, for a model with covariates."""
    return f"a table that names each image or patient, and has {in_prose(each.name for each in run.covariates)}"


def _is_one_file(cell: str, name: str) -> bool:
    """Whether a table's cell can mean a dropped scan. Either may lack folders, and the cell an ending or a frame."""
    (typed, _, frame), (dropped, _, own_frame) = cell.partition("#"), name.partition("#")
    if not PurePosixPath(typed).suffix:
        typed += PurePosixPath(dropped).suffix
    return frame in ("", own_frame) and (f"/{typed}".endswith(f"/{dropped}") or dropped.endswith(f"/{typed}"))
