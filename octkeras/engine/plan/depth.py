"""How deep `finetune` trains: the whole backbone where the time allows it, else its top."""

from dataclasses import replace
from pathlib import Path

from ...models.start import start_keras
from ...resolve import Draft, resolve
from ...runs.record import RECORD_FILE
from ...runs.run import read_status
from ...support.console import duration, say
from ...training.fallback import has_fallback, has_too_few_patients
from .job import Job
from .new_run import folder_for
from .options import Options

TIME_ALLOWED = 30 * 60  # seconds for one fit of the whole backbone


def with_depth(job: Job, draft: Draft, options: Options) -> Job:
    """From a job that trains the backbone's top, to one that trains all of it, if the time allows.

    A depth that the user set stays, and so does that of a run which is continued.
    """
    settings = {"stages.last.trainable": "all", **draft.settings}
    whole = replace(job, recipe=resolve(replace(draft, settings=settings, modalities=job.dataset.modalities)))
    for candidate in (whole, job):
        if _was_started(candidate, options):
            return candidate
    if has_fallback(job.recipe) and has_too_few_patients(job.inputs.audit, job.split) and not job.folds:
        return job
    start_keras()
    from ...training.duration import estimated_seconds

    seconds = estimated_seconds(job.recipe, job.inputs, len(job.split.train))
    if seconds is None or seconds["all"] <= TIME_ALLOWED:
        job = whole
    say(_forecast(job, seconds, chosen=job.recipe != whole.recipe))
    return job


def _was_started(job: Job, options: Options) -> bool:
    """Whether a run of this depth is there to continue, perhaps from other hardware."""
    setting = f"stages.{len(job.recipe.stages) - 1}.trainable"
    folders = [folder_for(job, options.get("out"))]
    if earlier := options.get("resume_from"):
        folders.append(Path(earlier).expanduser())
    requests = [read_status(folder).request for folder in folders if (folder / RECORD_FILE).exists()]
    return any(request.get(setting) == job.request[setting] for request in requests)


def _forecast(job: Job, seconds: dict[str, float] | None, chosen: bool) -> str:
    trainable = job.recipe.stages[-1].trainable
    part = {"all": "the whole backbone", "top": "the top of the backbone", "head": "the head"}[trainable]
    if seconds is None:
        return f"Fine-tuning {part}. The first epoch will show how long that takes."
    fits = len(job.folds) + 1
    text = f"Fine-tuning {part} will take roughly {duration(seconds[trainable] * fits)}."
    if chosen:
        text += f" All layers would take {duration(seconds['all'] * fits)}: add --set stages.last.trainable=all."
    return text
