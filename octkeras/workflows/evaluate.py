"""`octkeras evaluate`: a finished model, unchanged, on other data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..claim import claimed
from ..console import say
from ..data.audit import Audit
from ..data.copies import copies_of
from ..data.dataset import Case, Omission
from ..data.splits import set_aside
from ..data.wording import counted, listed
from ..errors import UserError, unknown
from ..evaluation.predictions import merge_classes, merge_policy, only_findings
from ..inference.familiarity import read_arrays, read_familiarity
from ..run import INFO, Run, as_run, write_json
from ..shelf import cache_folder, key_of
from .job import Reporting, without_paths
from .options import Options, Place, names
from .planning import audited, reporting_for, slug
from .pseudonyms import has_key_of, masked, naming_of
from .stored import network_of, policy_of


@dataclass(frozen=True)
class Evaluation:
    path: Path
    metrics: dict[str, Any]  # one block, as under "test" in a run's metrics.json


def evaluate(
    run: Run | Place,
    data: Place,
    *,
    mapping: Mapping[str, str] | None = None,
    exclude: Sequence[str] | None = None,
    level: str | None = None,
    by: Sequence[str] | None = None,
    label: str | None = None,
    other_patients: bool = False,
    pseudonymize: bool = False,
    out: Place | None = None,
    cache_dir: Place | None = None,
) -> Evaluation:
    """Score a run on labelled data. Images and patients that it trained on are left out, by name.

    `mapping` renames the model's classes to the data's; those that get one name add their probabilities.
    With `other_patients`, the data numbers its patients in its own way, and only images are matched.
    """
    run = as_run(run)
    run.file("model.keras")
    audit = audited(data, label)
    screened = {**{name: name for name in run.classes}, **(mapping or {})}
    positive = [screened[name] for name in policy_of(run).positive if screened[name] in audit.dataset.classes]
    options = Options(
        level=level,
        by=by,
        positive=positive[: len(audit.dataset.classes) - 1],
        pseudonymize=pseudonymize or run.info["pseudonymized"],
    )
    asked = Asked(mapping or {}, names(exclude), reporting_for(audit, options), label, other_patients)
    return evaluate_audited(run, audit, asked, Path(out).expanduser() if out else None, cache_folder(cache_dir))


@dataclass(frozen=True)
class Asked:
    mapping: Mapping[str, str]
    exclude: Sequence[str] = ()
    reporting: Reporting = field(default_factory=Reporting)
    label: str | None = None
    other_patients: bool = False
    third: bool = False  # score only the patients that the split method "third" sets aside
    report: bool = True


def evaluate_audited(run: Run, audit: Audit, asked: Asked, out: Path | None, cache: Path) -> Evaluation:
    audit = _for_model(run, audit)
    mapping, excluded = _match_classes(run, audit, asked)
    cases, omitted = _unseen_cases(run, audit, asked, excluded)
    request = {"command": "evaluate", "data": audit.fingerprint, "model": run.info["model_sha256"], **asdict(asked)}
    data = "data" if asked.reporting.pseudonymize else audit.dataset.source.stem
    folder = out or run.path / "evaluations" / slug(f"{data}-{key_of(request)[:6]}")
    with claimed(folder, request) as info:
        if not info["finished"]:
            for finding in audit.findings:
                say(f"Audit: {finding.message}")
            evaluation = {"run": None if asked.reporting.pseudonymize else str(run.path), "map": mapping}
            notes = (
                []
                if has_key_of(run)
                else ["Without its pseudonyms' key, only exact copies of the run's images are known."]
            )
            for note in notes:
                say(note)
            info |= {"command": "evaluate", "notes": notes, "evaluation": {**evaluation, "excluded": excluded}}
            _score(run, audit, asked, cases, omitted, folder, info, cache)
    return Evaluation(folder, Run(folder).metrics["test"])


def _for_model(run: Run, audit: Audit) -> Audit:
    wanted, given = {modality for modality, _ in run.recipe.inputs}, audit.dataset.modalities
    if len(wanted) > len(given):
        raise UserError("This model needs a scan and a photograph of each eye. Give a table with `image` and `fundus`.")
    if wanted == {"oct"} and "oct" not in given:
        raise UserError("This model takes OCT scans, and this data has only photographs. Give data with scans.")
    if run.info["multilabel"] != audit.dataset.multilabel:
        needed = "a 0/1 column for each finding" if run.info["multilabel"] else "one label an image (--label COLUMN)"
        raise UserError(f"This model and this data are labelled in different ways. The model needs {needed}.")
    return audit if len(given) > 1 else audit.as_modality(wanted.pop())


def _match_classes(run: Run, audit: Audit, asked: Asked) -> tuple[dict[str, str], list[str]]:
    """The model's classes in the data's spelling, and the data's classes that are excluded."""

    def spelled(name: str, known: Sequence[str], kind: str) -> str:
        match = next((each for each in known if each.casefold() == name.strip().casefold()), None)
        if match is None:
            raise unknown(kind, name, known)
        return match

    theirs = audit.dataset.classes
    excluded = [spelled(name, theirs, "class of the data") for name in asked.exclude]
    mapping = {ours: name for ours in run.classes for name in theirs if name.casefold() == ours.casefold()}
    for ours, name in asked.mapping.items():
        mapping[spelled(ours, run.classes, "class of the model")] = spelled(name, theirs, "class of the data")
    if unmapped := [name for name in theirs if name not in mapping.values() and name not in excluded]:
        raise UserError(
            f"The model has no class for the data's {listed(unmapped, 10)}; it knows {', '.join(run.classes)}. "
            f"Add --map MODEL_CLASS={unmapped[0]}, or --exclude {unmapped[0]}."
        )
    return {ours: name for ours, name in mapping.items() if ours != name}, excluded


def _unseen_cases(run: Run, audit: Audit, asked: Asked, excluded: Sequence[str]) -> tuple[list[Case], list[Omission]]:
    cases, multilabel = audit.dataset.cases, audit.dataset.multilabel
    seen = read_arrays(run.file("seen.npz"))
    ordered, signatures = [digest.decode() for digest in seen["digests"]], seen["signatures"]
    if run.info["pseudonymized"]:
        signatures = masked(signatures, ordered) if has_key_of(run) else signatures[:0]
    digests, copied = (
        set(ordered),
        copies_of(signatures, audit.signatures_of(cases)).reshape(len(cases), -1),
    )
    name = str if asked.other_patients else naming_of(run)
    patients = set() if asked.other_patients else {row["patient"] for row in run.split if row["split"] != "test"}
    why = {}
    for case, copies in zip(cases, copied, strict=True):
        if copies.any() or any(audit.digests[ref] in digests for ref in case.images.values()):
            why[case.id] = "the run trained on this image, or on a copy"
        elif case.patient and name(case.patient) in patients:
            why[case.id] = "the run trained on a patient with this id"
    groups = {audit.groups[image] for image in why}
    kept, omitted = [], []
    for case in cases:
        if not multilabel and case.labels[0] in excluded:
            omitted.append(Omission(case.id, "excluded", "its class is excluded"))
        elif asked.third and not set_aside(case):
            omitted.append(Omission(case.id, "excluded", "it is not in the third that is set aside"))
        elif audit.groups[case.id] in groups:
            omitted.append(Omission(case.id, "trained-on", why.get(case.id, "the run trained on a related image")))
        else:
            kept.append(replace(case, labels=tuple(label for label in case.labels if label not in excluded)))
    if seen_before := [each.image for each in omitted if each.reason == "trained-on"]:
        say(f"Left out {counted(len(seen_before), 'image')} or patients trained on: {listed(seen_before)}")
    if not kept:
        raise UserError(
            "No image is left to score: the run trained on them, or they are excluded. Give other data or, "
            "if its patient ids only happen to equal those of the training data, add --other-patients."
        )
    return kept, [*audit.dataset.omitted, *omitted]


def _score(
    run: Run,
    audit: Audit,
    asked: Asked,
    cases: Sequence[Case],
    omitted: Sequence[Omission],
    folder: Path,
    info: dict[str, Any],
    cache: Path,
) -> None:
    from ..models.devices import device, mixed_precision
    from ..report.content import ReportContent
    from ..report.page import write_report
    from ..training.rear import frozen_rear
    from .scoring import data_facts, predict_cases, score_and_store, store_omissions, worst_mistakes

    say(f"Device: {device().name}")
    network, private, mapping = network_of(run), asked.reporting.pseudonymize, info["evaluation"]["map"]
    with mixed_precision(*network.branches):
        rear = frozen_rear(network, cases, audit.digests, cache)
        own = predict_cases(network, rear, cases, run.classes, read_familiarity(run.file("familiarity.npz")))
    scans, policy = merge_classes(own, mapping), merge_policy(policy_of(run), mapping)
    if scans.multilabel:  # a finding that the data does not grade can be neither right nor wrong
        graded = [name for name in audit.dataset.classes if name not in info["evaluation"]["excluded"]]
        scans, policy = only_findings(scans, policy, graded)
    facts = data_facts(audit, asked.label, private)
    marks = {"synthetic": facts["synthetic"] or run.info["synthetic"], "leaking": False}
    model = {name: run.info[name] for name in ("weights", "parameters", "multiply_accumulates", "temperature")}
    info = {**info, **facts, **marks, **model, "classes": list(scans.classes), "multilabel": scans.multilabel}
    info |= {"level": asked.reporting.level, "folds": None, "policy": asdict(policy), "finished": True}
    tested, block = score_and_store(folder, scans, policy, asked.reporting)
    metrics = {"test": {**block, **marks}, **marks}
    write_json(folder / "metrics.json", metrics)
    left_out = store_omissions(folder, omitted, private)
    if asked.report:
        mistakes = worst_mistakes(scans, policy, private, network, own.probabilities)
        recipe = without_paths(run.recipe) if private else run.recipe
        write_report(folder, ReportContent(info, recipe, metrics, tested, policy, omitted=left_out, mistakes=mistakes))
    write_json(folder / INFO, info)
