"""The order that makes a data set's classes grades, from --order or a manifest."""

from collections.abc import Iterable
from dataclasses import replace

from ..support.errors import UserError
from ..support.wording import counted
from ..tasks.grades import Grades
from .dataset import Dataset, label_counts
from .names import folded


def with_order(dataset: Dataset, order: Iterable[object] | None, where: str = "--order") -> Dataset:
    """The same cases as grades, from the mildest to the worst. With no order, the data set is unchanged."""
    stated = _names(order)
    if not stated:
        return dataset
    if dataset.task.labelling != Grades.labelling:
        raise UserError(
            f"Grades need one label an image, and this data has {dataset.task.wording.plural}. Leave out {where}."
        )
    spelling = {folded(name): name for name in dataset.classes}
    grades = [spelling.get(folded(name), name) for name in stated]
    if len(set(map(folded, grades))) < len(grades):
        raise UserError(f"A grade is named twice in {where}: {', '.join(stated)}. Name each once, the mildest first.")
    if unranked := [name for name in dataset.classes if name not in grades]:
        counts = label_counts(dataset.cases)
        which = ", ".join(f"'{name}' ({counted(counts[name], 'image')})" for name in unranked[:10])
        raise UserError(
            f"The data has labels that {where} does not place: {which}. Name every grade, the mildest first; or "
            f"correct those labels; or leave them out with `classes: {{{unranked[0]}: null}}` in a manifest."
        )
    notes = [
        f"No image has the grade '{name}', so it is left out of the order."
        for name in grades
        if name not in dataset.classes
    ]
    task = Grades(tuple(name for name in grades if name in dataset.classes))
    return replace(dataset, task=task, notes=(*dataset.notes, *notes))


def _names(order: Iterable[object] | None) -> list[str]:
    """Numbers are named as a table's cells are read: 2.0 is the grade '2'."""
    if isinstance(order, set | frozenset):
        raise UserError("A set has no order. Give the grades as a list, the mildest first.")
    given = [] if order is None else [order] if isinstance(order, str) else order
    return [name if isinstance(name, str) else str(name).removesuffix(".0") for name in given]
