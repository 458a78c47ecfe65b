"""Every kind of task, by the name under which a run stores it."""

from . import classes, findings, grades, regression
from .task import Task

TASKS: dict[str, type[Task]] = {
    kind.name: kind for kind in (classes.Classes, findings.Findings, grades.Grades, regression.Regression)
}


def numbered_task(count: int, multilabel: bool) -> Task:
    """The task of a caller's own labels, whose classes are known by their positions."""
    return (findings.Findings if multilabel else classes.Classes)(tuple(map(str, range(count))))
