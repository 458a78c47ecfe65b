"""The two kinds of label table: one class a scan, or a column for each finding."""

from collections.abc import Sequence

from ..data.gradings import REMOVED, Layout, Opinion, Row, is_from_the_page
from ..data.names import folded
from ..support.console import say
from ..support.errors import UserError
from ..tasks.task import Labels, Task
from .label_table import NO_LABEL, LabelTable, distinct, task_of

_REMOVED_LABEL = f"{REMOVED}label"


class ClassTable(LabelTable):
    """A table with each scan's class in the column `label`."""

    def ticked(self, opinion: Opinion) -> Labels:
        return tuple(name for name in self.task.classes if (folded(name),) == opinion.answer)

    @property
    def layout(self) -> Layout:
        return Layout(["label"], [_REMOVED_LABEL], NO_LABEL)

    def _cells(self, labels: Sequence[str] | None) -> Row:
        return {"label": labels[0] if labels else "", _REMOVED_LABEL: ""}

    def _task_of(self, names: Sequence[str]) -> Task:
        return task_of(names, ())

    def _with_stored_names(self, given: Sequence[str]) -> Task:
        if not self.file.has("label") and (self._stated_names() or self._flag_columns()[1:]):
            raise UserError(
                f"'{self.path}' holds findings. Give --findings; or, if its 0/1 columns are none, add a column `label`."
            )
        used = [row.get(f"{prefix}label", "") for prefix in self._prefixes() for row in self.rows.values()]
        names = distinct([*given, *self._stated_names(), *used])
        return self._task_of([name for name in names if folded(name) not in NO_LABEL])

    def _renaming(self, old: str, new: str) -> tuple[dict[int, Row], dict[str, str]]:
        rows: dict[int, Row] = {}
        for prefix in self._prefixes():
            label, removed = f"{prefix}label", prefix + _REMOVED_LABEL
            for number, row in enumerate(self.file.rows):
                if old and folded(row.get(label, "")) == folded(old):
                    cells = {label: new} if new else {label: "", removed: old}
                elif not old and not row.get(label) and folded(row.get(removed, "")) == folded(new):
                    cells = {label: new, removed: ""}
                else:
                    continue
                rows[number] = rows.get(number, row) | cells
        return rows, {}


class FindingTable(LabelTable):
    """A table with a column of 0 and 1 for each finding."""

    _dropped = "label"  # empty from `suggest`, it would hide the findings from `train`

    def ticked(self, opinion: Opinion) -> Labels:
        return tuple(name for name in self.task.classes if opinion.cells.get(folded(name)) == "1")

    @property
    def layout(self) -> Layout:
        removed = [folded(REMOVED + name) for name, successor in self.former_names.items() if not successor]
        return Layout(list(map(folded, self.task.classes)), removed)

    def _cells(self, labels: Sequence[str] | None) -> Row:
        return {folded(name): "" if labels is None else str(int(name in labels)) for name in self.task.classes}

    def _task_of(self, names: Sequence[str]) -> Task:
        return task_of((), names)

    def _with_stored_names(self, given: Sequence[str]) -> Task:
        keys = list(map(folded, self.file.columns))
        if any(row.get("label", "").strip() for row in self.file.rows):
            raise UserError(f"'{self.path}' holds one class a scan. Give --classes, or another --labels.")
        stored = [name for name in self._stated_names() if self.file.has(name)]
        if not stored and "split" in keys and is_from_the_page(keys):
            # Before it stated its findings, `label` put them between these two columns, and the user's own after.
            between = keys[keys.index("image") : keys.index("split")]
            stored = [name for name in self._flag_columns() if folded(name) in between]
        names = distinct([*given, *stored])
        for name in (prefix + name for prefix in self._prefixes() for name in names):
            if any(row.get(folded(name), "") not in ("", "0", "1") for row in self.rows.values()):
                raise UserError(f"The column '{name}' of '{self.path}' holds more than 0 and 1. Write only those.")
        if further := names[len(given) :]:
            say(f"Further findings from '{self.path}': {', '.join(further)}.")
        return self._task_of(names)

    def _renaming(self, old: str, new: str) -> tuple[dict[int, Row], dict[str, str]]:
        source, target = old or (REMOVED + new if self._was_removed(new) else ""), new or REMOVED + old
        in_use = self.file.has(target) if source else any(row.get(folded(target)) for row in self.file.rows)
        if in_use and folded(source) != folded(target):
            raise UserError(f"The table has a column '{target}' of its own. Give another name, or rename that column.")
        columns = {prefix + source: prefix + target for prefix in self._prefixes()}
        return {}, {name: own for name, own in columns.items() if source and self.file.has(name)}
