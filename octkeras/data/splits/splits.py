"""Split audited data so that a patient, a volume and the copies of an image stay on one side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256

from ...recipe import Splitting
from ...support.errors import UserError
from ...support.wording import counted, listed
from ...tasks.task import joined_labels
from ..audit.audit import Audit
from ..dataset import SPLITS, Case, Omission, label_counts
from .shots import keep_shots, pick
from .stratify import grouped_folds, stratified_split

AMPLE_VALIDATION = 200  # images; a given validation split this large is kept however small its share


@dataclass
class Split:
    """The training, validation and test cases, with what dividing them left out."""

    train: list[Case]
    validation: list[Case]
    test: list[Case]
    omitted: list[Omission] = field(default_factory=list)  # by the split; the audit's are in its data set
    leaking: bool = False
    notes: list[str] = field(default_factory=list)

    def cases(self) -> list[Case]:
        """All cases in order of id, each with the part that it is in."""
        parts = [replace(case, split=part) for part in SPLITS for case in getattr(self, part)]
        return sorted(parts, key=lambda case: case.id)


def set_aside(case: Case, group: str | None = None) -> bool:
    """Whether a case is in the fixed third that the method "third" tests on. With no id, its `group` decides."""
    name = case.patient or case.volume or group or case.id
    return int.from_bytes(sha256(name.encode(errors="backslashreplace")).digest()[:8], "big") % 3 == 0


def make_split(audit: Audit, settings: Splitting, seed: int) -> Split:
    """From audited data to its `Split`, which depends on ids, labels, groups and the seed alone."""
    _require_classes(audit)
    cases = audit.dataset.cases
    if settings.method == "third":
        if not settings.test:
            raise UserError("`--split third` sets a test split aside, and split.test=0 asks for none. Leave one out.")
        split = _parted(cases, ["test" if set_aside(case, audit.groups[case.id]) else "train" for case in cases])
        if not split.test:
            raise _too_few(audit, "none falls in the third that is set aside")
        split.notes += _on_scoring_training_rows(cases, "--split third")
        _mend_leaks(audit, split)
    else:
        split = _as_given(cases, required=settings.method == "given")
        if not settings.test:
            split.train, split.test = split.train + split.test, []
        if settings.method == "patient":
            _mend_leaks(audit, split)
            _give_up_small_validation(audit, split, settings)
    draw_test = bool(settings.test) and not split.test
    if draw_test and any(map(_marked_for_training, cases)):
        split.notes.append(
            "The table's `split` column marks no row as test, so there is no test split. "
            "To have one drawn, remove that column; but only if no model chose the scans."
        )
        draw_test = False
    return _completed(audit, split, settings, seed, draw_test)


def _marked_for_training(case: Case) -> bool:
    """A table's `train` is final: `suggest` and `label` write it for scans that a model chose, a biased sample."""
    return case.split == "train" and "split" in case.origins and case.origins["split"].kind == "a table"


def _on_scoring_training_rows(cases: Sequence[Case], option: str) -> list[str]:
    if not any(map(_marked_for_training, cases)):
        return []
    return [f"{option} also scores rows that the table marks `train`. If a model chose them, the figures are biased."]


def split_as(audit: Audit, rows: Sequence[Mapping[str, str]], settings: Splitting, seed: int) -> Split:
    """The split in the rows of another run's split.csv. Its leaks are mended unless the method is "given"."""
    _require_classes(audit)
    dataset = audit.dataset
    parts = {row.get("image", ""): row.get("split", "") for row in rows}
    if not parts or not set(parts.values()) <= set(SPLITS):
        raise UserError(
            "The split to repeat is damaged: each row needs an `image`, and train, validation or test under `split`. "
            "Restore that run's split.csv, or leave out --split-from."
        )
    known = {case.id for case in dataset.cases} | {omission.image for omission in dataset.omitted}
    if absent := [image for image in parts if image not in known]:
        raise UserError(
            f"The split to repeat names {counted(len(absent), 'image')} that '{dataset.source}' does not hold: "
            f"{listed(absent)}. Give the same DATA as in that run, or leave out --split-from."
        )
    split = _parted(dataset.cases, [parts.get(case.id) for case in dataset.cases])
    if extra := [case for case in dataset.cases if case.id not in parts]:
        split.omitted += [Omission(case.id, "not-in-split", "the repeated split does not list it") for case in extra]
        split.notes.append(f"Left out {counted(len(extra), 'image')} that the repeated split does not list.")
    if settings.method != "given":
        _mend_leaks(audit, split)
    if split.test and not settings.test:
        raise UserError("The split to repeat has test scans, and split.test=0 asks for none. Leave one out.")
    return _completed(audit, split, settings, seed)


def fold_splits(audit: Audit, settings: Splitting, seed: int, folds: int) -> list[Split]:
    """From audited data to a `Split` for each fold. Each case is tested once; each fold has its own validation."""
    _require_classes(audit)
    if folds < 2:
        raise UserError(f"Cross-validation needs at least 2 folds, not {folds}. Try --folds 5.")
    cases = audit.dataset.cases
    numbers = grouped_folds(audit.dataset.strata(cases), [audit.groups[case.id] for case in cases], folds, seed)
    if len(set(numbers)) < folds:
        raise _too_few(audit, f"some of the {folds} folds would be empty", "Ask for fewer folds, or add patients.")
    splits = (_parted(cases, ["test" if number == fold else "train" for number in numbers]) for fold in range(folds))
    return [_completed(audit, split, settings, seed + fold + 1) for fold, split in enumerate(splits)]


def refit_split(audit: Audit, settings: Splitting, seed: int) -> Split:
    """All usable cases in train and validation, for the model that follows cross-validation."""
    _require_classes(audit)
    cases = list(audit.dataset.cases)
    return _completed(audit, Split(cases, [], [], notes=_on_scoring_training_rows(cases, "--folds")), settings, seed)


def _parted(cases: Sequence[Case], parts: Sequence[str | None]) -> Split:
    """From the cases, and the name of each one's part, to a split."""
    train, validation, test = ([case for case, own in zip(cases, parts, strict=True) if own == name] for name in SPLITS)
    return Split(train, validation, test)


def _as_given(cases: Sequence[Case], required: bool) -> Split:
    """The split that came with the data. Cases that have none count as training data."""
    unassigned = sum(case.split is None for case in cases)
    if required and unassigned == len(cases):
        raise UserError(
            "The data comes with no split, so `--split given` has none to follow. "
            "Add train and test folders or a `split` column, or leave the option out."
        )
    split = _parted(cases, [case.split or "train" for case in cases])
    if 0 < unassigned < len(cases):
        split.notes.append(f"Counted {counted(unassigned, 'image')} with no given split as training data.")
    if not split.train and not required:
        source = "validation" if split.validation else "test"
        split.notes.append(f"The data has no training split, so its {source} split was divided.")
        split.train = getattr(split, source)
        setattr(split, source, [])
    return split


def _mend_leaks(audit: Audit, split: Split) -> None:
    """The test split stays. What it shares is left out; what train and validation share goes to train."""
    tested = {audit.linked[case.id]: case.id for case in reversed(split.test)}
    if leaks := [case for case in split.train + split.validation if audit.linked[case.id] in tested]:
        for case in leaks:
            detail = f"linked by patient, volume or pixels to the test image {tested[audit.linked[case.id]]}"
            split.omitted.append(Omission(case.id, "leak", detail))
        split.notes.append(
            f"Left out {counted(len(leaks), 'image')} of patients or scans that are also in the test split."
        )
        split.train = [case for case in split.train if audit.linked[case.id] not in tested]
        split.validation = [case for case in split.validation if audit.linked[case.id] not in tested]
    trained = {audit.linked[case.id] for case in split.train}
    if shared := [case for case in split.validation if audit.linked[case.id] in trained]:
        split.notes.append(
            f"Moved {counted(len(shared), 'validation image')} to training, where the same patients or scans are."
        )
        split.train += shared
        split.validation = [case for case in split.validation if audit.linked[case.id] not in trained]


def _give_up_small_validation(audit: Audit, split: Split, settings: Splitting) -> None:
    size = len(split.validation)
    enough = min(AMPLE_VALIDATION, settings.validation * (len(split.train) + size) / 2)
    trained, validated = (_classes(audit.dataset.classes_of(part)) for part in (split.train, split.validation))
    if size and (size < enough or (size < AMPLE_VALIDATION and trained != validated)):
        split.notes.append(
            f"The given validation split of {counted(size, 'image')} is too small to choose a model on, "
            "so it joined the training data."
        )
        split.train, split.validation = split.train + split.validation, []


def _completed(audit: Audit, split: Split, settings: Splitting, seed: int, draw_test: bool = False) -> Split:
    """Draw the missing parts from the training patients, apply the shots, and check the result."""
    _draw(audit, split, settings, seed, draw_test)
    _require_usable(audit, split, draw_test)
    _apply_shots(audit, split, settings, seed)
    sides: Counter[str] = Counter()
    for name in SPLITS:
        cases = getattr(split, name)
        cases.sort(key=lambda case: case.id)
        sides.update({audit.linked[case.id] for case in cases})
        if cases and (absent := sorted(set(audit.dataset.classes) - _classes(cases))):
            split.notes.append(f"The {name} split has no image of {listed(absent)}.")
    split.leaking = max(sides.values()) > 1
    if split.leaking:
        split.notes.append("The given split has the same patients or scans on two sides, so its figures are too good.")
    return split


def _draw(audit: Audit, split: Split, settings: Splitting, seed: int, draw_test: bool) -> None:
    drawn = {"test": settings.test} if draw_test else {}
    if not split.validation:
        drawn["validation"] = settings.validation
    if not drawn or not split.train:
        return
    pool, shares = split.train, {"train": 1 - sum(drawn.values()), **drawn}
    groups = [audit.groups[case.id] for case in pool]
    parts = stratified_split(audit.dataset.strata(pool), groups, list(shares.values()), seed, ranked=True)
    for number, name in enumerate(shares):
        setattr(split, name, [case for case, part in zip(pool, parts, strict=True) if part == number])
    if any(case.split for case in pool):
        split.notes += [f"The {name} split was drawn from the training patients." for name in drawn]


def _apply_shots(audit: Audit, split: Split, settings: Splitting, seed: int) -> None:
    before = split.train + split.validation
    if shots := settings.shots:
        split.train, split.validation = keep_shots(audit, split.train, split.validation, shots, seed)
        limited = split.train + split.validation
    elif shots := settings.train_shots:
        limited = split.train = pick(audit, split.train, shots, seed)
    else:
        return
    kept = {case.id for case in split.train + split.validation}
    detail = f"past the {shots} images a class that were asked for"
    split.omitted += [Omission(case.id, "beyond-shots", detail) for case in before if case.id not in kept]
    held = label_counts(limited)
    for name in audit.dataset.classes:
        if held[name] < shots:
            split.notes.append(f"{name} has only {held[name]} of the {shots} images that were asked for.")


def _classes(cases: Sequence[Case]) -> set[str]:
    return set(label_counts(cases))


def _can_be_told_apart(cases: Sequence[Case]) -> bool:
    return len({case.labels for case in cases}) > 1


def _require_classes(audit: Audit) -> None:
    cases = audit.dataset.cases
    if cases and not audit.dataset.classes and not _can_be_told_apart(cases):
        raise UserError(f"Every image has the value {joined_labels(cases[0].labels)}. Check --label.")
    if not _can_be_told_apart(cases):
        found = f"only one class ({joined_labels(cases[0].labels) or 'no finding'})" if cases else "no usable image"
        raise UserError(
            f"'{audit.dataset.source}' has {found}, and a classifier needs at least two classes. Give the folder "
            "that holds one folder for each class, or a table of labels; `octkeras audit` shows what was left out."
        )


def _require_usable(audit: Audit, split: Split, drew_test: bool) -> None:
    learnable = _can_be_told_apart(split.train)
    if not (learnable and split.validation) and any(omission.reason == "leak" for omission in split.omitted):
        raise UserError(
            "Too few patients are left to train on once those of the test split are left out. Remove the given split "
            "so that one is drawn by patient, or use `--split given` and accept figures that are marked as leaking."
        )
    if not learnable:
        raise _too_few(audit, f"training would see fewer than two {audit.dataset.task.wording.plural}")
    if not split.validation:
        raise _too_few(audit, "none is left for validation")
    if drew_test and not _can_be_told_apart(split.test):
        raise _too_few(audit, f"the test split would hold fewer than two {audit.dataset.task.wording.plural}")


def _too_few(audit: Audit, cause: str, fix: str | None = None) -> UserError:
    if not audit.dataset.classes:
        groups = counted(len({audit.groups[case.id] for case in audit.dataset.cases}), "patient")
        return UserError(f"Too few patients to split: {cause}. The data has {groups}. {fix or 'Add some, or --folds.'}")
    fix = fix or "Add patients: each class needs at least 3."
    pairs = {(label, audit.groups[case.id]) for case in audit.dataset.cases for label in case.labels or ()}
    patients = Counter(label for label, _ in pairs)
    held = listed([f"{name} {patients[name]}" for name in sorted(patients, key=lambda name: (patients[name], name))], 8)
    return UserError(
        f"Too few patients to split: {cause}. Patients by class, counting as one those who share a scan: {held}. {fix}"
    )
