"""Every kind of task, by the name under which a run stores it."""

from . import classes, findings, grades
from .task import Task

TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (classes.Classes, findings.Findings, grades.Grades)}
