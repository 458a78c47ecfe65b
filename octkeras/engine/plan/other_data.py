"""Matching other data with a finished run: its modalities, its classes, and what it has already seen."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace

from ...data.audit.audit import Audit
from ...data.audit.seen import SAME_ID, SeenPatients
from ...data.dataset import Case, Omission
from ...data.readers.tables.headers import remark_of
from ...data.splits.splits import set_aside
from ...data.typed_numbers import is_one_unit
from ...runs.pseudonyms import naming_of
from ...runs.run import Run
from ...support.console import say
from ...support.errors import UserError, unknown
from ...support.wording import counted, listed
from .job import Reporting


@dataclass(frozen=True)
class EvaluationOptions:
    """What an evaluation was asked for. All of it goes into its request."""

    mapping: Mapping[str, str]
    exclude: Sequence[str] = ()
    reporting: Reporting = field(default_factory=Reporting)
    label: str | None = None
    other_patients: bool = False
    third: bool = False  # score only the patients that the split method "third" sets aside
    report: bool = True
    healthy: str | None = None  # as the user gave it


def require_modalities(run: Run, given: Sized) -> None:
    """Refuse data that has fewer modalities, the `given` ones, than the run's model takes."""
    if len({spec.modality for spec in run.inputs}) > len(given):
        raise UserError("This model needs a scan and a photograph of each eye. Give a table with `image` and `fundus`.")


def for_model(run: Run, audit: Audit) -> Audit:
    """The audited data with its images as the run's modality. Data that the model cannot score is refused."""
    wanted, given = {modality for modality, _ in run.recipe.inputs}, audit.dataset.modalities
    require_modalities(run, given)
    if wanted == {"oct"} and "oct" not in given:
        raise UserError("This model takes OCT scans, and this data has only photographs. Give data with scans.")
    if (task := run.record.task).labelling != audit.dataset.task.labelling:
        raise UserError(f"This model and this data are labelled in different ways. The model needs {task.labelling}.")
    units = [each.unit for each in (task.quantity, audit.dataset.task.quantity) if each]
    if not is_one_unit(units):
        raise UserError(
            f"This model predicts in {units[0]}, and this data is in {units[1]}. Convert the data's values."
        )
    return audit if len(given) > 1 else audit.as_modality(wanted.pop())


def require_same_header(run: Run, audit: Audit) -> None:
    """Refuse a number whose header has another remark in brackets than the run's, such as another unit."""
    headers = [each.name for each in (run.record.task.quantity, audit.dataset.task.quantity) if each]
    if not is_one_unit(map(remark_of, headers)):
        raise UserError(
            f"This model predicts '{headers[0]}', and this data has '{headers[1]}'. Convert its values or, "
            "if the two are one measure, name that column with --label."
        )


def match_classes(classes: Sequence[str], audit: Audit, options: EvaluationOptions) -> tuple[dict[str, str], list[str]]:
    """The model's classes in the data's spelling, and the data's classes that are excluded."""

    def spelled(name: str, known: Sequence[str], kind: str) -> str:
        match = next((each for each in known if each.casefold() == name.strip().casefold()), None)
        if match is None:
            raise unknown(kind, name, known)
        return match

    theirs = (*audit.dataset.classes, *audit.absent)
    excluded = [spelled(name, theirs, "class of the data") for name in options.exclude]
    mapping = {ours: name for ours in classes for name in theirs if name.casefold() == ours.casefold()}
    for ours, name in options.mapping.items():
        mapping[spelled(ours, classes, "class of the model")] = spelled(name, theirs, "class of the data")
    if unmapped := [name for name in audit.dataset.classes if name not in (*mapping.values(), *excluded)]:
        raise UserError(
            f"The model has no class for the data's {listed(unmapped, 10)}; it knows {', '.join(classes)}. "
            f"Add --map MODEL_CLASS={unmapped[0]}, or --exclude {unmapped[0]}."
        )
    return {ours: name for ours, name in mapping.items() if ours != name}, excluded


def unseen_cases(
    run: Run, learned: SeenPatients, audit: Audit, options: EvaluationOptions, excluded: Sequence[str]
) -> tuple[list[Case], list[Omission]]:
    """The cases to use, and those that are left out because they are excluded or of a `learned` patient."""
    cases, pseudonym = audit.dataset.cases, str if options.other_patients else naming_of(run.record)
    seen = learned.recognize(audit, cases, pseudonym, images_only=options.other_patients)
    kept, omitted = [], []
    for case in cases:
        labels = tuple(label for label in case.labels or () if label not in excluded)
        if not audit.dataset.task.allows(labels):
            omitted.append(Omission(case.id, "excluded", "its class is excluded"))
        elif options.third and not set_aside(case, audit.groups[case.id]):
            omitted.append(Omission(case.id, "excluded", "it is not in the third that is set aside"))
        elif case.id in seen:
            omitted.append(Omission(case.id, "trained-on", f"the run trained on a patient with {seen[case.id]}"))
        else:
            kept.append(replace(case, labels=labels))
    if seen_before := [each.image for each in omitted if each.reason == "trained-on"]:
        by_id = any(seen[image] == SAME_ID for image in seen_before)
        advice = " If their ids only happen to equal those of the training data, add --other-patients." if by_id else ""
        say(f"Left out {counted(len(seen_before), 'image')} of patients trained on: {listed(seen_before)}.{advice}")
    if not kept:
        raise UserError(
            "No image is left: the run trained on their patients, or they are excluded. Give other data or, "
            "if its patient ids only happen to equal those of the training data, add --other-patients."
        )
    return kept, [*audit.dataset.omitted, *omitted]
