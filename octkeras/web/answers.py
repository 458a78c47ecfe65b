"""A model's answers for a reader who did not make it: on the prediction page, and in one offline page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.dataset import Case, Omission
from ..data.formats.images import read_image
from ..evaluation.answers import Answer
from ..evaluation.decisions import Policy
from ..evaluation.levels import at_level, groups_of, needs_healthy
from ..evaluation.predictions import Predictions
from ..inference.heat import Explaining, overlay
from ..inference.predictor import DOMAIN_SHIFT, SYNTHETIC_WARNING
from ..report.html_pages import environment, is_replaceable, thumbnail
from ..report.wording import in_prose, percent, span
from ..runs.run import Run
from ..support.errors import UserError
from ..support.wording import counted

MOST_PICTURED = 200  # answers; the rest are only listed, so that the page can still be mailed
_PICTURE_SIDE = 640
_EYES = {"OD": "right eye", "OS": "left eye"}


@dataclass(frozen=True)
class Card:
    """An answer, with what a page shows beside it."""

    answer: Answer
    title: str
    scans: int
    shown: str  # the scan that decided
    explained: str | None  # that scan's own likeliest class, which an unsure answer may have overruled
    pictures: Sequence[bytes]  # JPEGs: the scan, then its heat maps for that class


@dataclass(frozen=True)
class Answers:
    """What a page shows: a card for each answer, notes on them all, and the files that got none."""

    cards: Sequence[Card] = ()
    notes: Sequence[str] = ()
    omitted: Sequence[Omission] = ()


def answers_for(
    run: Run, scans: Predictions, policy: Policy, explainer: Explaining | None, level: str | None = None
) -> Answers:
    """From scans' predictions, a page's answers at `level`.

    By default there is one for each eye and visit, where the scans say whose they are; else for each volume or scan.
    """
    notes = [DOMAIN_SHIFT] if scans.domain_shift else []
    if not scans.cases:
        level = "scan"
    elif level is None:
        level = _widest_level(scans.cases)
        if policy.healthy is None and needs_healthy(scans.cases, level, policy):
            notes.append(f"Each scan has its own answer. One for each {level} needs the option --healthy CLASS.")
            level = "scan"
    by_id = {case.id: case for case in (*scans.cases, *(each.case for each in scans.undiagnosed))}
    answers = at_level(scans, level, policy).answers(policy)
    sizes = {name: len(rows) for name, rows in groups_of(scans.cases, level).items()}
    pooled = len(sizes) < len(scans.cases)
    if pooled:
        notes.append("Where an answer rests on several scans, the most abnormal ones decide it.")
    if (level if pooled else "scan") != run.record.level:
        notes.append(f"The model's figures and its limit for being unsure were found for single {run.record.level}s.")
    if caution := run.record.cautions.get("healthy"):
        notes.append(caution)
    likeliest = {case.id: int(own.argmax()) for case, own in zip(scans.cases, scans.probabilities, strict=True)}
    cards = []
    for number, answer in enumerate(answers):
        shown = by_id[answer.decided_by or answer.case.id]
        column = likeliest.get(shown.id)
        explained = None if column is None else scans.classes[column]
        pictures = _pictures(shown, column, explainer) if number < MOST_PICTURED else ()
        title = _title(answer.case, level if answer.decided_by else "scan")
        cards.append(Card(answer, title, sizes.get(answer.case.id, 1), shown.id, explained, pictures))
    if len(answers) > MOST_PICTURED:
        notes.append(f"Only the first {MOST_PICTURED} answers have pictures.")
    return Answers(cards, notes)


def about_model(run: Run) -> list[str]:
    """The sentences that a reader needs about a run's model. The first says what it does."""
    record, figures = run.record, run.metrics[run.record.scored_on]
    sentences = [f"This model {record.task.wording.verb} {in_prose(record.classes)}. It knows no other condition."]
    if record.synthetic:
        return [*sentences, SYNTHETIC_WARNING]
    trial = "In its test" if record.tested else "In validation, with no separate test,"
    accuracy = figures["accuracy"]
    share = f"{percent(accuracy['value'])} of {counted(figures['n'], record.level)} (95% interval {span(accuracy)})"
    sentences.append(f"{trial} its answer was right for {share}. Other devices and patients can give other results.")
    return [*sentences, *record.warnings]


def render(template: str, run: Run, answers: Answers) -> str:
    """The HTML of a `template`, filled with a run's answers."""
    templates = environment(Path(__file__).parent / "templates", Path(__file__).parent / "static")
    facts = {"about": about_model(run), "policy": run.record.policy, **vars(answers)}
    return templates.get_template(template).render(facts).encode(errors="backslashreplace").decode()


def require_page_path(path: Path) -> None:
    """Refuse a `path` for `predict --report` that is no web page's, or that holds anything but an earlier one."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report writes a web page, and '{path}' is none. Give a name with .html.")
    if not is_replaceable(path, "predict"):
        raise UserError(f"'{path}' exists, and is no page of predictions. Give another --report.")


def _widest_level(cases: Sequence[Case]) -> str:
    if any(case.patient and case.eye for case in cases):
        return "eye"
    return "volume" if any(case.volume for case in cases) else "scan"


def _title(unit: Case, level: str) -> str:
    eye = _EYES.get(unit.eye or "")
    name = f"Patient {unit.patient}" if level == "eye" and unit.patient and eye else unit.id
    return ", ".join(filter(None, (name, eye, unit.visit if unit.visit and unit.visit not in name else None)))


def _pictures(case: Case, column: int | None, explainer: Explaining | None) -> list[bytes]:
    maps = explainer.maps([case], [column])[0] if explainer and column is not None else []
    scan = maps[0][0] if maps else read_image(next(iter(case.images.values())))
    return [thumbnail(picture, _PICTURE_SIDE) for picture in (scan, *(overlay(*each) for each in maps))]
