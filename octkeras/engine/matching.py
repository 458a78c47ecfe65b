"""Matching other data with a finished run: its modalities, its classes, and what it has already seen."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace

from ..data.audit.audit import Audit
from ..data.audit.copies import SIGNATURE_BYTES, copies_of
from ..data.dataset import Case, Omission
from ..data.names import loose_id, spellings_of
from ..data.splits.splits import set_aside
from ..runs.content import SeenImages
from ..runs.pseudonyms import has_key_of, masked, naming_of
from ..runs.run import Run, not_its_own
from ..support.arrays import read_arrays
from ..support.console import say
from ..support.errors import UserError, unknown
from ..support.wording import counted, listed
from .job import Reporting

_SEEN_ARRAYS = {"digests": ("S", 1), "signatures": ("u", 3)}  # the kind of each, and its dimensions


@dataclass(frozen=True)
class EvaluationOptions:
    mapping: Mapping[str, str]
    exclude: Sequence[str] = ()
    reporting: Reporting = field(default_factory=Reporting)
    label: str | None = None
    other_patients: bool = False
    third: bool = False  # score only the patients that the split method "third" sets aside
    report: bool = True
    healthy: str | None = None  # as the user gave it


def require_modalities(run: Run, given: Sized) -> None:
    if len({spec.modality for spec in run.inputs}) > len(given):
        raise UserError("This model needs a scan and a photograph of each eye. Give a table with `image` and `fundus`.")


def for_model(run: Run, audit: Audit) -> Audit:
    wanted, given = {modality for modality, _ in run.recipe.inputs}, audit.dataset.modalities
    require_modalities(run, given)
    if wanted == {"oct"} and "oct" not in given:
        raise UserError("This model takes OCT scans, and this data has only photographs. Give data with scans.")
    if (task := run.record.task).exclusive != audit.dataset.task.exclusive:
        raise UserError(f"This model and this data are labelled in different ways. The model needs {task.labelling}.")
    return audit if len(given) > 1 else audit.as_modality(wanted.pop())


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
    run: Run, audit: Audit, options: EvaluationOptions, excluded: Sequence[str]
) -> tuple[list[Case], list[Omission]]:
    """The cases to score, and those that are left out because they are excluded or the run trained on them."""
    cases = audit.dataset.cases
    seen = seen_images(run)
    digests = set(seen.digests)
    copied = copies_of(seen.signatures, audit.signatures_of(cases)).reshape(len(cases), -1)
    patients = set() if options.other_patients else _seen_patients(run, cases)
    why = {}
    for case, copies in zip(cases, copied, strict=True):
        if copies.any() or any(audit.digests[ref] in digests for ref in case.images.values()):
            why[case.id] = "the run trained on this image, or on a copy"
        elif case.patient in patients:
            why[case.id] = "the run trained on a patient with this id"
    groups = {audit.groups[image] for image in why}
    kept, omitted = [], []
    for case in cases:
        labels = tuple(label for label in case.labels or () if label not in excluded)
        if audit.dataset.task.exclusive and not labels:
            omitted.append(Omission(case.id, "excluded", "its class is excluded"))
        elif options.third and not set_aside(case):
            omitted.append(Omission(case.id, "excluded", "it is not in the third that is set aside"))
        elif audit.groups[case.id] in groups:
            omitted.append(Omission(case.id, "trained-on", why.get(case.id, "the run trained on a related image")))
        else:
            kept.append(replace(case, labels=labels))
    if seen_before := [each.image for each in omitted if each.reason == "trained-on"]:
        say(f"Left out {counted(len(seen_before), 'image')} or patients trained on: {listed(seen_before)}")
    if not kept:
        raise UserError(
            "No image is left to score: the run trained on them, or they are excluded. Give other data or, "
            "if its patient ids only happen to equal those of the training data, add --other-patients."
        )
    return kept, [*audit.dataset.omitted, *omitted]


def seen_images(run: Run) -> SeenImages:
    """The digests and signatures in seen.npz. Format 1 has no hash of that file, so its shape is checked too."""
    seen = read_arrays(run.file("seen.npz"))
    trained = sum(row["split"] != "test" for row in run.split)
    if {name: (array.dtype.kind, array.ndim) for name, array in seen.items()} != _SEEN_ARRAYS:
        raise not_its_own(run.path / "seen.npz")
    cases, _, length = seen["signatures"].shape
    if length != SIGNATURE_BYTES or (run.record.migrated and cases != trained):
        raise not_its_own(run.path / "seen.npz")
    digests, signatures = [digest.decode(errors="replace") for digest in seen["digests"]], seen["signatures"]
    if run.record.pseudonymized:
        signatures = masked(signatures, digests) if has_key_of(run.record) else signatures[:0]
    return SeenImages(digests, signatures)


def _seen_patients(run: Run, cases: Sequence[Case]) -> set[str | None]:
    """The patients of `cases` whom the run trained on, in any letter case and with any leading zeros.

    A pseudonym hides its spelling, so the usual spellings are tried.
    """
    seen = {row["patient"] for row in run.split if row["split"] != "test" and row["patient"]}
    patients = {case.patient for case in cases if case.patient}
    if run.record.pseudonymized:
        name = naming_of(run.record)
        return {patient for patient in patients if not seen.isdisjoint(map(name, spellings_of(patient)))}
    seen = set(map(loose_id, seen))
    return {patient for patient in patients if loose_id(patient) in seen}
