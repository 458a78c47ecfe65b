"""From a data set whose labels were read as numbers, to one whose task is regression."""

from collections.abc import Sequence
from dataclasses import replace

from ...support.errors import UserError
from ...tasks.quantity import Quantity
from ...tasks.regression import Regression
from ..dataset import Dataset
from ..typed_numbers import is_one_unit
from .manifest import Manifest
from .tables.table import Table


def as_numbers(dataset: Dataset, manifest: Manifest, tables: Sequence[Table]) -> Dataset:
    """The data set with the task of predicting its label's column. What only classes can have is refused."""
    graded = [table for table in tables if table.targets]
    if not graded or manifest.labels_by_pattern or any(table.entry.findings for table in graded):
        raise UserError(
            f"--regression needs a table with a column of numbers, and '{dataset.source}' gives "
            f"{dataset.task.wording.plural}. Give such a table, and pick its column with --label."
        )
    for key in ("order", "healthy", "classes", "separator"):
        if getattr(manifest, key):
            raise UserError(f"The manifest's `{key}` has no meaning for a number. Leave it out, or --regression.")
    if not is_one_unit(units := [table.numbers[1] for table in graded]):
        raise UserError(f"The tables of '{dataset.source}' have different units. Give all in one unit.")
    task = Regression(number=Quantity(graded[0].sheet.header[graded[0].targets[0]], max(units)))
    return replace(dataset, task=task.fitted_to(task.targets(case.labels for case in dataset.cases)))
