"""Fitting the model that a run stores."""

from dataclasses import replace
from pathlib import Path

from ...data.splits.splits import Split
from ...inference.stored_model import detector_of
from ...models.builders import adapted_head
from ...models.devices import device, is_out_of_memory
from ...models.network import Network, load_network
from ...recipe import Recipe
from ...runs.run import Run
from ...support.console import say
from ...support.errors import UserError
from ...support.wording import counted
from ...training.checkpoints import folder_of
from ...training.fallback import has_fallback
from ...training.fine_tuning import fine_tune
from ...training.self_training import model_labelled, with_teacher_logits
from ...training.solvers.solver import Diverged
from ...training.trainer import Fit, Trainer
from ..plan.job import Job
from ..plan.unlabelled import usable_unlabelled


def trainer_for(job: Job) -> Trainer:
    """A trainer on the job's split."""
    return Trainer(job.inputs, job.split.train, job.split.validation, prefetch=job.split.test)


def final_fit(job: Job, trainer: Trainer, recipe: Recipe, checkpoints: Path) -> Fit:
    """From a job and its chosen recipe, to the fit that the run stores.

    A trial leaves no model, so a search's choice is fitted again; on a CPU the same seed gives the same model.
    """
    folder = folder_of(checkpoints, recipe)
    try:
        if has_fallback(recipe):
            return fine_tune(trainer, job.split, recipe, folder)
        if job.parent and job.command == "adapt":
            fit = trainer.fit_new_head(_with_adapted_head(job.parent.run, job))
        elif job.parent and job.parent.gives_weights:
            start = load_network(job.parent.run.file("model.keras"), recipe, job.dataset.task)
            fit = trainer.fit_last_stage(start, checkpoints=folder)
        else:
            fit = trainer.fit(recipe, checkpoints=folder)
        if not job.split.test and not fit.cross_validated:
            say("Fitting the final model on all the data, for the same epochs.")
            fit = trainer.refit_on_all_data(fit, checkpoints=folder_of(checkpoints, recipe, on_all_data=True))
    except Diverged:
        raise UserError("Training diverged. Lower the rate, as in --set stages.all.learning_rate=1e-4.") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError("Out of memory. Use a smaller batch, as in --set stages.all.batch_size=8.") from None
        raise
    return fit


def self_trained(job: Job, teacher: Fit, checkpoints: Path) -> tuple[Split, Fit]:
    """The job's split with the unlabelled scans that the teacher is surer of added to training, and its fit."""
    usable, note = usable_unlabelled(job.unlabelled, job.inputs.audit, job.split)
    added = model_labelled(teacher, usable, job.inputs, job.reporting.healthy) if usable else []
    note += f" The model labelled {counted(len(added), 'image')} of the rest, to learn from."
    say(note)
    split = replace(job.split, train=[*job.split.train, *added], notes=[*job.split.notes, note])
    if not added:
        return split, teacher
    job = replace(job, split=split)
    student = final_fit(job, trainer_for(job), teacher.network.recipe, checkpoints / "self-trained")
    return split, with_teacher_logits(student, teacher)


def _with_adapted_head(parent: Run, job: Job) -> Network:
    network, detector, task = parent.network(), detector_of(parent), job.dataset.task
    with device().scope():
        head = adapted_head(network.head, len(task.classes), detector.mean, detector.scale)
    return Network(job.recipe, network.branches, head, task)
