"""Which class means no disease. It is a class's name, `NO_HEALTHY_CLASS`, or None while nobody knows."""

import re
from collections.abc import Sequence

from ..data.names import folded
from ..support.errors import UserError
from ..tasks.task import Labels

NO_HEALTHY_CLASS = ""  # every class is a disease; users write `none`
_PLAINLY_HEALTHY = re.compile(
    r"(normal|normale|healthy)s?( (eye|retina|macula|control)s?)?|controls?|wnl|no (disease|pathology|abnormality)"
)
# Not "non": non-exudative AMD and non-proliferative DR are diseases.
_ABSENCE = re.compile(r"(?:no|not|without) (.+)")


def is_healthy(labels: Labels | None, healthy: str | None) -> bool:
    """Whether a case's labels mean no disease: no finding, or just the `healthy` class."""
    return labels in ((), (healthy,))


def inferred_healthy(classes: Sequence[str]) -> str | None:
    """The healthy class, where the names leave no doubt. Codes such as `0`, `NO` and `none` do leave some."""
    words = {name: folded(re.sub(r"[_-]", " ", name)) for name in classes}
    found = [name for name, text in words.items() if _PLAINLY_HEALTHY.fullmatch(text)]
    if not found:
        found = [name for name, text in words.items() if _denies(text, [words[c] for c in classes if c != name])]
    return found[0] if len(found) == 1 else None


def _denies(text: str, others: Sequence[str]) -> bool:
    """Whether a name is the absence of all the others: "no DME" beside "DME", "no DR" beside "mild DR"."""
    if text == "negative":
        return list(others) == ["positive"]
    absence = _ABSENCE.fullmatch(text)
    return bool(absence and others and all(f" {absence[1]} " in f" {other} " for other in others))


def class_named(name: str | None, classes: Sequence[str]) -> str | None:
    """The class of that name, in any letter case."""
    if name is None or name in classes:
        return name
    return next((each for each in classes if folded(each) == folded(str(name))), None)


def stated_healthy(name: str, classes: Sequence[str], where: str = "--healthy") -> str:
    """The class as the data spells it. A class that is called "none" comes before that word's other meaning."""
    if found := class_named(name, classes):
        return found
    if folded(str(name)) in ("none", NO_HEALTHY_CLASS):
        return NO_HEALTHY_CLASS
    raise UserError(
        f"Unknown healthy class '{name}' in {where}. Choose from: {', '.join(classes)}; or none, if each is a disease."
    )


def about_healthy(healthy: str, classes: Sequence[str]) -> str:
    """A line that tells the user which class is taken as healthy, and why."""
    if healthy == inferred_healthy(classes):
        return f"Healthy class: {healthy}, as its name says. If that is wrong, give --healthy CLASS."
    return f"Healthy class: {healthy or 'none'}, as stated."
