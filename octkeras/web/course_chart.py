"""An eye's course as the coordinates of a chart, which `templates/course.html` draws."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..evaluation.answers import Course
from ..report.wording import percent
from ..tasks.task import Task


@dataclass(frozen=True)
class Chart:
    """Positions are in percent of the plot, from its top left corner."""

    title: str
    points: list[tuple[float, float]]
    values: list[str]  # of each visit
    ends: tuple[str, str]  # of the axis, bottom and top
    band: tuple[float, float] | None  # top and bottom of the noise around the last visit's value
    noise: str


def chart_of(course: Course, task: Task) -> Chart:
    """From a course to its chart. Dates keep their distances, and other visits stand evenly."""
    try:
        times = np.array([datetime.date.fromisoformat(visit).toordinal() for visit in course.visits])
    except ValueError:
        times = np.arange(len(course.visits))
    last, noise = course.values[course.place - 1], course.noise if course.place else None
    limits = [] if noise is None else [last + noise, last - noise]
    shown, room = np.array([*course.values, *limits]), course.noise or 0
    ends = np.array([min(course.values) - room, max(course.values) + room])  # so that mere noise looks small
    low, high = task.measure_range or (task.quantity.possible(ends) if task.quantity else ends)
    heights = (100 * np.clip((high - shown) / (high - low or 1), 0, 1)).round(1).tolist()
    across = (100 * (times - times[0]) / (times[-1] - times[0])).round(1).tolist()
    title, text = _wording(course.measure, task)
    return Chart(
        title,
        list(zip(across, heights, strict=False)),
        list(map(text, course.values)),
        (task.classes[0], task.classes[-1]) if task.cutoffs() else (text(low), text(high)),
        (heights[-2], heights[-1]) if limits else None,
        "" if noise is None else text(noise),
    )


def _wording(measure: str, task: Task) -> tuple[str, Callable[[float], str]]:
    """A measure's title, and what writes its values."""
    if task.quantity:
        return measure, task.quantity.text
    if task.cutoffs():
        return f"Mean grade, in steps from {task.classes[0]}", "{:.1f}".format
    return f"Probability of {measure.removeprefix('p_')}", percent
