"""Label cells that hold several labels, as labelling tools export them."""

import ast
import json
from collections.abc import Collection

from ....support.errors import UserError
from ....tasks.task import Labels
from ...dataset import Origin
from ...names import folded
from ..assembly import commonest_spellings
from ..manifest import Manifest


def lists_in(cells: Collection[str], manifest: Manifest, column: Origin) -> dict[str, Labels]:
    """The labels in each cell, sorted: those of a list in brackets, or between the manifest's `separator`s."""
    if "separator" not in manifest.model_fields_set:
        _require_unjoined(set(cells), manifest, column)
    lists = {cell: _labels_in(cell, manifest.separator, column) for cell in set(cells)}
    if all(len(names) == 1 for names in lists.values()):
        return {cell: tuple(names) for cell, names in lists.items()}
    spelled = commonest_spellings(name for cell in cells for name in lists[cell])
    return {cell: tuple(sorted({spelled[name] for name in names})) for cell, names in lists.items()}


def _labels_in(cell: str, separator: str | None, column: Origin) -> list[str]:
    if cell[0] + cell[-1] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval):
            try:
                value = parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            value = value.get("choices") if isinstance(value, dict) else value
            if isinstance(value, list | set) and all(isinstance(name, str | int) for name in value):
                return [str(name).strip() for name in value]
            raise UserError(f"There is no list of choices in '{cell:.80}', in {column}. Export the labels alone.")
    return [name.strip() for name in cell.split(separator) if name.strip()] if separator else [cell]


def _require_unjoined(cells: Collection[str], manifest: Manifest, column: Origin) -> None:
    """`fluid;drusen` beside `fluid` and `drusen` may be two findings, or a third class."""
    known, stated = set(map(folded, cells)), set(map(folded, [*manifest.classes, *manifest.order]))
    for cell in sorted(cells):
        for separator in "|;,":
            if (
                separator in cell
                and folded(cell) not in stated
                and known.issuperset(map(folded, cell.split(separator)))
            ):
                raise UserError(
                    f"The label '{cell}' in {column} joins other labels. If they are findings, give a manifest with "
                    f"`separator: '{separator}'`; if it is a class of its own, one with `separator: null`."
                )
