"""The figures, as SVG and PDF files that stand alone: each carries its title and the caveats."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..evaluation.calibration import reliability
from ..evaluation.operating import counts_above, is_positive, net_benefit, risk_coverage
from ..runs.content import RunContent
from ..support import files
from . import wording
from .flow import draw_flow, short_label
from .tables import scored_trials

INK, MUTED, RULE, ACCENT, WARNING = "#1c2733", "#566371", "#d5dbe1", "#14607a", "#9a4a06"
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#555555")  # colour-blind safe
DASHES = ("-", "--", "-.", ":")
MAX_CURVES = 12
MAX_MATRIX = 12
MAX_POINTS = 1000
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the viewer's fonts cover every script, and the text can be edited
    "svg.hashsalt": "octkeras",
    "pdf.fonttype": 42,  # TrueType, since journals refuse Type 3
    "text.parse_math": False,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.7,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), MUTED),
}


@dataclass(frozen=True)
class Plot:
    """One drawn figure."""

    title: str
    svg: bytes
    pdf: bytes

    def write(self, folder: Path, name: str) -> None:
        files.write(folder / f"{name}.svg", self.svg)
        files.write(folder / f"{name}.pdf", self.pdf)


def draw_figures(content: RunContent) -> dict[str, Plot]:
    """The figures that this run has data for, by file name."""
    task = content.record.task
    plans: dict[str, tuple[str, Callable[..., None], object]] = {
        "scatter": ("Predicted against true", _scatter, True),
        "bland-altman": ("Bland-Altman plot", _bland_altman, True),
        "confusion": ("Confusion matrix", _confusion, len(content.predictions.classes) <= MAX_MATRIX),
        "roc": ("ROC, each class against the rest", _roc, _ranked_classes(content)),
        "precision-recall": ("Precision and recall", _precision_recall, _ranked_classes(content)),
        "reliability": ("Reliability", _reliability, True),
        "risk-coverage": ("Risk and coverage", _risk_coverage, True),
        "decision-curve": ("Decision curve for screening", _decision_curve, _screens_both_kinds(content)),
    }
    plans = {name: plans[name] for name in task.plots} | {
        "flow": ("Flow of the data", draw_flow, True),
        "training-loss": ("Loss in training", _training_loss, len(_epochs(content)) > 1),
        "training-accuracy": (
            f"Validation {task.wording.accuracy} (optimistic)",
            _training_accuracy,
            len(_epochs(content)) > 1,
        ),
        "search": ("Progress of the search", _search, scored_trials(content.trials)),
    }
    caveats = [caveat.title for caveat in wording.caveats(content)]
    return {
        name: plot(title, partial(draw, content=content), caveats)
        for name, (title, draw, wanted) in plans.items()
        if wanted
    }


def plot(title: str, draw: Callable[[Axes], None], caveats: Sequence[str]) -> Plot:
    """From a function that draws on axes, to a figure in the report's style, with the caveats at its foot."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, svg, pdf = Figure((4.2, 3.9), layout="constrained"), io.BytesIO(), io.BytesIO()
        figure.suptitle(title, x=0.01, ha="left", size=11, weight="bold")
        draw(figure.subplots())
        if caveats:
            figure.supxlabel(textwrap.fill(" · ".join(caveats), 70), x=0.01, ha="left", size=8.5, color=WARNING)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Title": title})
        figure.set_layout_engine(None)  # it is laid out already
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None, "Title": title})
    return Plot(title, svg.getvalue(), pdf.getvalue())


def _thinned(*series: np.ndarray) -> list[np.ndarray]:
    kept = np.linspace(0, len(series[0]) - 1, min(len(series[0]), MAX_POINTS)).round().astype(int)
    return [values[kept] for values in series]


def percent_axes(axes: Axes, x: str, y: str) -> None:
    """Name both axes, and run them from 0 to 100%."""
    axes.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1))


def _confusion(axes: Axes, content: RunContent) -> None:
    counts = np.array(content.result["confusion"])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    names, centres = [short_label(name) for name in content.predictions.classes], np.arange(len(counts)) + 0.5
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.1, edgecolors="white", linewidth=2)
    size = min(11, 300 / len(counts) / max(3, len(str(counts.max()))))
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else INK if count else MUTED
        axes.text(column + 0.5, row + 0.5, str(count), ha="center", va="center", color=colour, size=size)
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(centres, names, size=9, **(slanted if len(names) * max(map(len, names)) > 28 else {}))
    axes.set_yticks(centres, names, size=9)
    axes.set(xlabel="Predicted", ylabel="True", ylim=(len(counts), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _ranked_classes(content: RunContent) -> list[str]:
    """The classes that get a curve: the commonest of those with both positive and negative scans."""
    classes = content.result.get("classes", {})
    defined = [name for name in classes if classes[name]["auroc"]["value"] is not None]
    commonest = sorted(defined, key=lambda name: -classes[name]["n"])[:MAX_CURVES]
    return [name for name in defined if name in commonest]


def _curves(content: RunContent, metric: str) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, Any]]]:
    """For each class: true positives and scans called, at falling thresholds, and the style of its line."""
    given = content.predictions
    for position, name in enumerate(_ranked_classes(content)):
        column = given.classes.index(name)
        _, true, called = counts_above(given.probabilities[:, column], given.targets[:, column])
        value = wording.decimal(content.result["classes"][name][metric]["value"])
        label = f" {short_label(name)}  {value}"  # a legend drops a label that starts with an underscore
        yield true, called, {"label": label, "color": PALETTE[position % len(PALETTE)], "ls": DASHES[position // 2 % 4]}


def draw_roc(axes: Axes, true: np.ndarray, called: np.ndarray, **style: Any) -> None:
    """Draw one curve, from the true positives and the cases called at falling thresholds."""
    false = called - true
    axes.plot(*_thinned(np.r_[0, false / false[-1]], np.r_[0, true / true[-1]]), **style)


def _roc(axes: Axes, content: RunContent) -> None:
    axes.plot([0, 1], [0, 1], color=RULE, linewidth=1)
    for true, called, style in _curves(content, "auroc"):
        draw_roc(axes, true, called, **style)
    percent_axes(axes, "False positive rate", "Sensitivity")
    axes.legend(loc="lower right", title="AUROC", alignment="left")


def _precision_recall(axes: Axes, content: RunContent) -> None:
    for true, called, style in _curves(content, "auprc"):
        precision = true / called
        axes.step(*_thinned(np.r_[0, true / true[-1]], np.r_[precision[0], precision]), **style)
    percent_axes(axes, "Recall (sensitivity)", "Precision (PPV)")
    axes.legend(loc="lower left", title="AUPRC", alignment="left")


def _reliability(axes: Axes, content: RunContent) -> None:
    given = content.predictions
    claimed, observed = reliability(*given.task.forecasts(given.probabilities, given.targets))
    error = wording.decimal(content.result["ece"]["value"])
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=1, ls=":", label="Perfect calibration")
    axes.plot(claimed, observed, "o-", color=ACCENT, markersize=4.5, label=f"This model (error {error})")
    percent_axes(axes, *given.task.wording.forecasts)
    start = min(0.5, claimed.min(), observed.min()) // 0.1 * 0.1 - 0.02
    axes.set(xlim=(start, 1.02), ylim=(start, 1.02))
    axes.legend()


def _risk_coverage(axes: Axes, content: RunContent) -> None:
    thresholds, coverage, risk = risk_coverage(content.predictions, content.record.policy)
    axes.plot(*_thinned(np.r_[0, coverage], np.r_[risk[0], risk]), color=ACCENT)
    answered = np.flatnonzero(thresholds >= content.record.policy.unsure_below)
    if answered.size:
        label = f"Unsure below {wording.percent(content.record.policy.unsure_below)} confidence"
        axes.plot(coverage[answered[-1]], risk[answered[-1]], "o", color=PALETTE[1], label=label)
        axes.legend(loc="upper left")
    percent_axes(axes, "Share answered, most confident first", "Errors among those answered")
    top = min(1.02, max(0.05, 1.25 * risk.max()))
    axes.set_ylim(-0.02 * top, top)


def _screens_both_kinds(content: RunContent) -> bool:
    return "screening" in content.result and 0 < content.result["screening"]["n"] < content.result["n"]


def _decision_curve(axes: Axes, content: RunContent) -> None:
    given, policy, thresholds = content.predictions, content.record.policy, np.arange(1, 81) / 100
    positive = is_positive(given, policy)
    benefit = net_benefit(policy.screening_score(given.probabilities), positive, thresholds)
    axes.plot(thresholds, benefit, color=ACCENT, label="Act on the model")
    of_all = net_benefit(np.ones(len(positive)), positive, thresholds)
    axes.plot(thresholds, of_all, "--", color=MUTED, label="Act on all")
    axes.axhline(0, color=MUTED, linewidth=1, ls=":", label="Act on none")
    axes.set(xlabel="Probability at which acting is worth it", ylabel="Net benefit", xlim=(0, thresholds[-1]))
    axes.set_ylim(max(min(benefit.min(), 0), -positive.mean()) - 0.1 * positive.mean(), 1.35 * positive.mean())
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper right")


def _points(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Fainter the more there are; past a thousand as pixels, so that the file stays small."""
    faint = float(np.clip(8 / len(x) ** 0.5, 0.1, 0.7))
    axes.plot(x, y, "o", color=ACCENT, markersize=4, markeredgewidth=0, alpha=faint, rasterized=len(x) > MAX_POINTS)
    axes.locator_params(nbins=5)


def _quantity_label(content: RunContent) -> str:
    quantity = content.record.task.quantity
    assert quantity
    return short_label(quantity.name) + (f" ({quantity.unit})" if quantity.unit else "")


def _scatter(axes: Axes, content: RunContent) -> None:
    given, r2 = content.predictions, content.result["r2"]["value"]
    true, predicted = given.targets[:, 0], given.probabilities[:, 0]
    ends = [min(true.min(), predicted.min()), max(true.max(), predicted.max())]
    axes.plot(ends, ends, color=MUTED, linewidth=1, ls=":", label="Exact")
    _points(axes, true, predicted)
    name = _quantity_label(content)
    axes.set(xlabel=f"True {name}", ylabel=f"Predicted {name}")
    axes.legend(loc="upper left", title=None if r2 is None else f"R² {wording.decimal(r2)}", alignment="left")


def _bland_altman(axes: Axes, content: RunContent) -> None:
    given, block = content.predictions, content.result
    true, predicted = given.targets[:, 0], given.probabilities[:, 0]
    _points(axes, (true + predicted) / 2, predicted - true)
    axes.axhline(0, color=RULE, linewidth=1, zorder=0)
    lines = ("bias", "-", "Bias"), ("lower_limit", "--", "Limits of agreement"), ("upper_limit", "--", None)
    for key, dashes, label in lines:
        if block[key]["value"] is not None:
            axes.axhline(block[key]["value"], color=PALETTE[1], linewidth=1.2, ls=dashes, label=label)
    axes.set(xlabel=f"Mean of true and predicted {_quantity_label(content)}", ylabel="Predicted less true")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)


def _epochs(content: RunContent) -> list[dict[str, Any]]:
    """The rows of gradient training. A probe has no epochs to draw."""
    return [row for row in content.history if row.get("loss") is not None]


def _by_epoch(axes: Axes, rows: Sequence[dict[str, Any]], key: str, **style: Any) -> None:
    values = np.array([row.get(key) for row in rows], float)
    axes.plot(np.arange(len(rows)) + 1, values, marker="o" if len(rows) < 25 else None, markersize=3, **style)
    for epoch, (before, after) in enumerate(pairwise(rows), 1):
        if before["stage"] != after["stage"]:
            axes.axvline(epoch + 0.5, color=RULE, linewidth=1)
    axes.set_xlabel("Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _training_loss(axes: Axes, content: RunContent) -> None:
    _by_epoch(axes, _epochs(content), "loss", color=MUTED, ls="--", label="Training")
    _by_epoch(axes, _epochs(content), "val_loss", color=ACCENT, label="Validation")
    axes.set(ylabel="Loss", ylim=(0, None))
    axes.legend()


def _training_accuracy(axes: Axes, content: RunContent) -> None:
    _by_epoch(axes, _epochs(content), "val_accuracy", color=ACCENT)
    axes.set_ylabel(content.record.task.wording.accuracy.capitalize())
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _search(axes: Axes, content: RunContent) -> None:
    trials = scored_trials(content.trials)
    numbers, scores = [trial["trial"] for trial in trials], np.array([trial["score"] for trial in trials])
    axes.plot(numbers, scores, "o", color=MUTED, markersize=4, label="Trial")
    axes.step(numbers, np.minimum.accumulate(scores), where="post", color=ACCENT, label="Best so far")
    axes.set(xlabel="Trial", ylabel=f"Validation {content.record.task.wording.loss} (optimistic)", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend()
