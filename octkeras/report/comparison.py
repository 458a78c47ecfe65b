"""The table of an experiment or a comparison, as CSV and as Markdown, which also reads well in a terminal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..runs.record import MARKS
from ..support import files
from ..support.spreadsheet import to_csv
from .methods import escaped

_COLUMNS = (
    *("model", "condition", "metric", "seeds", "mean", "deviation", "low", "high", "published"),
    *("difference", "difference_low", "difference_high", "p_patients", "p_seeds"),
    *("parameters", "trained_parameters", "multiply_accumulates", "latency_ms", "synthetic", "leaking"),
)


@dataclass(frozen=True)
class ComparisonTable:
    """A row of figures for each model, which prints as a table and writes itself to a folder."""

    rows: Sequence[Mapping[str, Any]]
    published_on: str = ""
    scope: str = ""  # which cases were compared, where they are not each run's own test set, and any caveat on them

    def write(self, folder: Path) -> None:
        files.write(folder / "comparison.csv", to_csv(self.rows, _COLUMNS))
        files.write(folder / "comparison.md", self.text(escaped) + "\n")

    def text(self, quote: Callable[[str], str] = str) -> str:
        shown = self._shown(quote)
        headings = [heading for heading in shown[0] if any(cells[heading] for cells in shown)]
        widths = [max(len(heading), *(len(cells[heading]) for cells in shown)) for heading in headings]
        lines = [headings, ["-" * width for width in widths], *([cells[h] for h in headings] for cells in shown)]
        table = ("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
        warnings = [f"{text}\n" for mark, text in MARKS.items() if any(row[mark] for row in self.rows)]
        return "\n".join([*warnings, *table, "", *self._notes(quote)])

    def __str__(self) -> str:
        return self.text()

    def _repr_markdown_(self) -> str:
        return self.text(escaped)

    def _shown(self, quote: Callable[[str], str]) -> list[dict[str, str]]:
        return [cells_of(row, quote) for row in self.rows]

    def _notes(self, quote: Callable[[str], str]) -> list[str]:
        notes = [
            "Means and deviations are over seeds. Intervals are 95%, with the patient as the unit where there are ids.",
            "Each row is tested against the first of its condition: a paired bootstrap over patients, and a paired",
            "t-test over seeds, neither corrected for the number of rows. Latency is for one image on one CPU core.",
        ]
        if self.scope:
            notes.append(self.scope)
        if any(row["published"] is not None for row in self.rows):
            source = quote(self.published_on) or "its own data"
            notes.append(f"The paper's figures are on {source}. Ours are on the data given, and are no reproduction.")
        return notes


def cells_of(row: Mapping[str, Any], quote: Callable[[str], str]) -> dict[str, str]:
    """A row as it is printed, by heading."""

    def number(name: str, form: str = ".3f", unit: float = 1) -> str:
        return "" if row.get(name) is None else format(row[name] / unit, form)

    def span(low: str, high: str, form: str) -> str:
        return f" ({number(low, form)} to {number(high, form)})" if number(low) else ""

    return {
        "model": quote(row["model"]),
        "condition": quote(row["condition"]),
        "metric": quote(row["metric"]),
        "seeds": str(row["seeds"]),
        "mean (interval)": (number("mean") or "undefined") + span("low", "high", ".3f"),
        "deviation": number("deviation"),
        "paper": number("published", ".4f"),
        "difference": number("difference", "+.3f") + span("difference_low", "difference_high", "+.3f"),
        "p, patients": number("p_patients"),
        "p, seeds": number("p_seeds"),
        "M parameters (trained)": f"{number('parameters', '.2f', 1e6)} ({number('trained_parameters', '.2f', 1e6)})",
        "GMAC": number("multiply_accumulates", ".2f", 1e9),
        "ms": number("latency_ms", ".0f"),
    }
