"""What a run's cases and its test are called, the same wherever its figures are shown."""

from .record import Record


def image_name(record: Record) -> str:
    modalities = {branch.modality for branch in record.recipe.branches} if record.recipe else {"oct"}
    return "scan" if "oct" in modalities else "photograph"


def case_name(record: Record) -> str:
    """What one prediction is about: a scan, photograph, volume, eye or patient."""
    return image_name(record) if record.level == "scan" else record.level


def sample_name(record: Record) -> str:
    """An evaluation is not called external: only its author knows whether the data is another hospital's."""
    if record.command == "evaluate":
        return "evaluation"
    if not record.tested:
        return record.validation_name
    return "out-of-fold" if record.folds else "test"
