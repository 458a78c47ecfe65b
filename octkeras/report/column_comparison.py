"""A run beside a column of a table: a line for each figure, and a plot of both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..evaluation.against import Contest
from ..runs.record import MARKS
from .comparison import ComparisonTable, cells_of

if TYPE_CHECKING:
    from .figures import Plot


@dataclass(frozen=True)
class ColumnTable(ComparisonTable):
    """Its `rows` come in twos: the run's for a figure, then the column's, with the column's less the run's."""

    contests: Sequence[Contest] = ()

    @property
    def _of_numbers(self) -> bool:
        return bool(self.contests[0].model[0].task.quantity)

    def write(self, folder: Path) -> None:
        super().write(folder)
        self.plot().write(folder, "scatter" if self._of_numbers else "roc")

    def plot(self) -> "Plot":
        from .column_figures import roc_plot, scatter_plot  # matplotlib takes a second to start

        caveats = [text.partition(":")[0] for mark, text in MARKS.items() if self.rows[0][mark]]
        draw = scatter_plot if self._of_numbers else roc_plot
        return draw(self.contests, self.rows[1]["model"], caveats)

    def _shown(self, quote: Callable[[str], str]) -> list[dict[str, str]]:
        cells, name = [cells_of(row, quote) for row in self.rows], f"'{quote(self.rows[1]['model'])}'"
        return [
            {
                "for": own["condition"],
                "metric": own["metric"],
                "model": own["mean (interval)"],
                name: other["mean (interval)"],
                f"{name} less model": other["difference"],
                "p": other["p, patients"],
            }
            for own, other in zip(cells[::2], cells[1::2], strict=True)
        ]

    def _notes(self, quote: Callable[[str], str]) -> list[str]:
        return list(map(quote, self.scope.splitlines()))
