"""The flow of the data: what was found, what was left out and why, and where the rest went."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from ..data.dataset import Case, label_counts
from ..runs.content import RunContent
from ..support.wording import counted
from .tables import Part, split_parts

_REASONS = {
    "unlabelled": "without a label",
    "unreadable": "unreadable",
    "missing": "listed but not found",
    "unlisted": "not in the label table",
    "conflicting-labels": "with conflicting labels",
    "conflicting-patients": "listed for several patients",
    "second-copy": "listed or stored twice",
    "unpaired": "without a matching scan or photograph",
    "excluded": "excluded by the study's design",
    "leak": "linked to a test patient",
    "beyond-shots": "beyond the number of labels allowed",
    "not-in-split": "not in the repeated split",
    "trained-on": "seen by the model in training, or linked to an image that was",
    "not-oct": "other than OCT B-scans",
    "not-fundus": "other than fundus photographs",
}
_MOST_CLASSES = 6  # that a box lists
_LINE, _PADDING, _ARROW = 0.165, 0.09, 0.3  # inches
WIDTH = 7.2


class Flow(NamedTuple):
    """The boxes of a flow chart, each a title and its lines."""

    found: list[str]
    left_out: list[str]
    analysed: list[str]
    destinations: list[list[str]]


def left_out(content: RunContent) -> dict[str, int]:
    """How many images were left out for each reason, in words; the commonest first."""
    reasons = Counter(omission.reason for omission in content.setup.omitted)
    return {_REASONS.get(reason, reason.replace("-", " ")): count for reason, count in reasons.most_common()}


def used(content: RunContent) -> Part:
    """The images of every split, or those that an evaluation scored."""
    cases: Sequence[Case] = content.setup.split or content.scans.cases
    return Part("used", len(cases), {case.patient for case in cases if case.patient}, label_counts(cases))


def size_of(part: Part) -> str:
    """A part's size in words, such as "120 images from 40 patients"."""
    patients = f" from {counted(len(part.patients), 'patient')}" if part.patients else ""
    return counted(part.images, "image") + patients


def flow_of(content: RunContent) -> Flow:
    """The words of a run's flow chart."""
    whole, omitted = used(content), left_out(content)
    total, reasons = sum(omitted.values()), [f"{n:,} {why}" for why, n in omitted.items()]
    return Flow(
        ["Found in the data", counted(whole.images + total, "image")],
        [f"Left out: {counted(total, 'image')}", *reasons] if omitted else ["None left out"],
        ["Analysed", size_of(whole), *_classes(content, whole)],
        _destinations(content),
    )


def draw_flow(axes: Axes, content: RunContent) -> None:
    """Draw a run's flow chart on `axes`, from the top down, in inches. The figure takes the height that it needs."""
    flow, centre = flow_of(content), WIDTH / 2
    bottom = _box(axes, centre, 0, 3, flow.found)
    lines = [line for text in flow.left_out for line in textwrap.wrap(text, 44)]
    side = _box(axes, WIDTH - 1.6, bottom + _ARROW / 2, 3.1, lines)
    level = (bottom + _ARROW / 2 + side) / 2
    _arrow(axes, (centre, level), (WIDTH - 3.15, level))
    _arrow(axes, (centre, bottom), (centre, side + _ARROW))
    bottom = _box(axes, centre, side + _ARROW, 3, flow.analysed)
    boxes, end = flow.destinations, bottom
    for position, lines in enumerate(boxes):
        x = WIDTH * (position + 0.5) / len(boxes)
        _arrow(axes, (centre, bottom), (x, bottom + 1.4 * _ARROW))
        end = max(end, _box(axes, x, bottom + 1.4 * _ARROW, min(3.4, WIDTH / len(boxes) - 0.12), lines))
    axes.set(xlim=(0, WIDTH), ylim=(end + 0.05, -0.05))
    axes.set_axis_off()
    axes.figure.set_size_inches(WIDTH + 0.1, end + 0.8)  # type: ignore[union-attr]


def _destinations(content: RunContent) -> list[list[str]]:
    if folds := content.record.folds:
        return [
            [f"Cross-validation in {folds} folds", "Each image was tested once,", "by a model not trained on it"],
            ["Final model", "Fitted on all these images,", "with no test of its own"],
        ]
    return [[part.name.capitalize(), size_of(part), *_classes(content, part)] for part in split_parts(content)]


def _classes(content: RunContent, part: Part) -> list[str]:
    names = [name for name in content.scans.classes if part.classes[name]]
    lines = [f"{short_label(name)}: {part.classes[name]:,}" for name in names]
    return lines if len(lines) <= _MOST_CLASSES else [f"{len(names)} {content.record.task.wording.plural}"]


def short_label(name: str) -> str:
    """A name for a plot: short, and free of the control characters that XML forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in name)
    return text if len(text) <= 18 else f"{text[:10]}…{text[-7:]}"


def _box(axes: Axes, x: float, top: float, width: float, lines: Sequence[str]) -> float:
    """Its first line is its title. Returns where it ends."""
    bottom = top + 2 * _PADDING + _LINE * len(lines)
    axes.fill_between([x - width / 2, x + width / 2], top, bottom, facecolor="#eef2f5", edgecolor="#566371", lw=0.8)
    for number, line in enumerate(lines):
        y = top + _PADDING + _LINE * (number + 0.5)
        axes.text(x, y, line, ha="center", va="center", size=9, weight="normal" if number else "bold")
    return bottom


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "#566371", "shrinkA": 0, "shrinkB": 0})
