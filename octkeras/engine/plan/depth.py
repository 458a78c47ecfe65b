"""How deep `finetune` trains: the whole backbone where the time allows it, else its top."""

from dataclasses import replace
from pathlib import Path

from ...models.start import start_keras
from ...resolve import Draft, resolve
from ...runs.record import RECORD_FILE
from ...runs.run import read_status
from ...support.console import duration, say
from ...training.fallback import has_fallback, has_too_few_patients
from .growth import GROWTHS, batch_growth, grown_stage, with_defaults
from .job import Job
from .new_run import folder_for
from .options import Options

TIME_ALLOWED = 30 * 60  # seconds for one fit of the whole backbone


def with_depth(job: Job, draft: Draft, options: Options) -> Job:
    """From a job that trains the backbone's top, to one that trains all of it, if the time allows.

    Its epochs and batch follow the data and the GPUs. What the user set stays, as do a continued run's depth and batch.
    """
    draft = draft.for_data(job.dataset)

    def variants(growth: int) -> list[Job]:
        """Training the whole backbone, and its top."""
        grown = grown_stage(job, draft, growth)
        drafts = (with_defaults(draft, depth | grown) for depth in ({"stages.last.trainable": "all"}, {}))
        return [replace(job, recipe=resolve(each)) for each in drafts]

    for growth in GROWTHS[: GROWTHS.index(batch_growth(job, cards=GROWTHS[-1])) + 1]:
        for candidate in variants(growth):
            if _was_started(candidate, options):
                return candidate
    if has_fallback(job.recipe) and has_too_few_patients(job.inputs.audit, job.split) and not job.folds:
        return job
    start_keras()
    from ...models.devices import device
    from ...training.duration import estimated_seconds

    whole, top = variants(batch_growth(job, device().replicas) if device().gpu else 1)
    seconds = estimated_seconds(top.recipe, job.inputs, len(job.split.train))
    chosen = whole if seconds is None or seconds["all"] <= TIME_ALLOWED else top
    say(_forecast(chosen, seconds, chosen=chosen.recipe != whole.recipe))
    return chosen


def _was_started(job: Job, options: Options) -> bool:
    """Whether a run of this depth and batch is there to continue, perhaps from other hardware."""
    own, last = job.request, len(job.recipe.stages) - 1
    settings = f"stages.{last}.trainable", f"stages.{last}.batch_size"
    folders = [folder_for(job, options.get("out"))]
    if earlier := options.get("resume_from"):
        folders.append(Path(earlier).expanduser())
    requests = [read_status(folder).request for folder in folders if (folder / RECORD_FILE).exists()]
    return any(all(request.get(setting) == own[setting] for setting in settings) for request in requests)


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
