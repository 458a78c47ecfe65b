"""A model and a column of a table in one plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..evaluation.against import Contest
from ..evaluation.operating import counts_above
from .figures import MAX_POINTS, MUTED, PALETTE, RULE, Plot, draw_roc, percent_axes, plot
from .flow import short_label


def roc_plot(contests: Sequence[Contest], column: str, caveats: Sequence[str]) -> Plot:
    """For each thing that is sought, in one colour: the model's curve, and a score's curve or a grader's point."""
    drawn = [each for each in contests if each.sought]
    is_score = contests[-1].metrics[0].endswith("auroc")
    style = {"ls": "--"} if is_score else {"ls": "", "marker": "D", "markeredgecolor": "white", "zorder": 3}

    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=RULE, linewidth=1)
        axes.plot([], [], color=MUTED, label=" Model")
        axes.plot([], [], color=MUTED, label=f" {short_label(column)}", **style)
        for contest, colour in zip(drawn, PALETTE, strict=False):
            present, said = contest.column[0].targets[:, 1], contest.column[0].probabilities[:, 1]
            label = f" {short_label(contest.sought)}"
            draw_roc(axes, *counts_above(np.asarray(contest.curve), present)[1:], color=colour, label=label)
            if is_score:
                draw_roc(axes, *counts_above(said, present)[1:], color=colour, **style)
            else:
                axes.plot(said[~present].mean(), said[present].mean(), color=colour, **style)
        percent_axes(axes, "False positive rate", "Sensitivity")
        axes.legend(loc="lower right")

    return plot("ROC, on the shared cases", draw, caveats)


def scatter_plot(contests: Sequence[Contest], column: str, caveats: Sequence[str]) -> Plot:
    """The model's numbers and the column's against the true ones. A column on another scale gets its own axis."""
    (contest,) = contests
    model, name = contest.model[0], short_label(contest.model[0].task.outputs[0])
    truth, values = model.targets[:, 0], contest.column[0].probabilities[:, 0] * (-1 if contest.turned else 1)
    style: dict[str, Any] = {
        "ls": "",
        "markersize": 4,
        "markeredgewidth": 0,
        "alpha": 0.7,
        "rasterized": len(truth) > MAX_POINTS,
    }

    def draw(axes: Axes) -> None:
        axes.plot([truth.min(), truth.max()], [truth.min(), truth.max()], color=MUTED, linewidth=1, ls=":")
        axes.set(xlabel=f"True {name}", ylabel=f"Estimated {name}")
        other = axes if "mae" in contest.metrics else axes.twinx()
        if other is not axes:
            other.set_ylabel(short_label(column))
            other.spines["right"].set_visible(True)
        points = axes.plot(truth, model.probabilities[:, 0], marker="o", color=PALETTE[0], **style)
        points += other.plot(truth, values, marker="D", color=PALETTE[1], **style)
        axes.legend(points, [" Model", f" {short_label(column)}"], loc="lower left", bbox_to_anchor=(0, 1), ncols=2)

    return plot("Estimates, on the shared cases", draw, caveats)
