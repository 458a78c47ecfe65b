"""Running a job in its folder: any folds, then the search and the fit, then the results. A stopped one continues."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from ..evaluation.healthy import about_healthy
from ..models.start import start_keras
from ..runs.lock import locked, require_same
from ..runs.pseudonyms import CACHE_NOTE
from ..runs.record import RECORD_FILE, Status
from ..runs.run import Run
from ..runs.writer import write_setup, write_status
from ..search.trial_log import read_log
from ..support import deadline
from ..support.console import say
from ..support.wording import counted
from ..training import callbacks
from ..training.solvers.registry import solver_of
from .evaluate.report_again import asks_another_report, report_again
from .executors.executor import Executor
from .executors.ray_cluster import RayExecutor
from .plan.job import Job
from .plan.new_run import folder_for
from .plan.options import Options

_LOCAL = Executor()


def launch(job: Job, options: Options) -> Run:
    """Carry out a command's job. The run that it returns is unfinished if the time limit was reached.

    Where a finished run differs only in its level or its subgroups, it returns another report of that run.
    """
    folder, earlier = folder_for(job, options.get("out")), options.get("resume_from")
    if asks_another_report(job, folder):
        return report_again(Run(folder), job.inputs.audit, job.reporting, job.reporting.healthy)
    logs = folder / "tensorboard" if options.get("tensorboard") else None
    watched = callbacks.using(options.get("callbacks") or (), logs)
    with deadline.within(options.get("time_limit")), executor_at(options.get("ray")) as executor, watched:
        execute(job, folder, executor, Path(earlier).expanduser() if earlier else None)
    return Run(folder)


def executor_at(ray_address: str | None) -> AbstractContextManager[Executor]:
    """A context that gives the executor for --ray's address, or for None the one of this process."""
    return RayExecutor(ray_address) if ray_address else nullcontext(_LOCAL)


def execute(job: Job, folder: Path, executor: Executor = _LOCAL, resume_from: Path | None = None) -> None:
    """Make the job's run in `folder`, unless it is there already. `resume_from` is a read-only earlier attempt."""
    with locked(folder, job.request, resume_from) as before:
        if is_done(job, folder):
            say(f"The run in '{folder}' is finished already.")
            return
        job, device = job.with_task_fitted(), start_keras()
        from .fit.results import score_and_store
        from .fit.search_and_fit import search_and_fit

        if not job.child:
            say(f"Device: {device}")
            _describe(job)
        folds = {
            folder / "folds" / str(number): replace(job, split=split, folds=(), child=True)
            for number, split in enumerate(job.folds, start=1)
        }
        execute_all(folds, executor)
        status = Status(command=job.command, request=job.request, extended=before.finished or before.extended)
        write_status(folder, status)
        write_setup(folder, job.setup(job.recipe), job.dataset.synthetic, job.reporting.pseudonymize)
        score_and_store(job, search_and_fit(job, folder, executor), folder, status, [Run(path) for path in folds])


def execute_all(jobs: Mapping[Path, Job], executor: Executor) -> None:
    """Carry out those child runs that are not finished, each in its own folder."""
    executor.run_children({folder: job for folder, job in jobs.items() if not is_done(job, folder)}, execute)


def is_done(job: Job, folder: Path) -> bool:
    """Whether the folder holds this job's finished run, with all its trials. Another job's run is refused."""
    if not (folder / RECORD_FILE).exists() or not (run := Run(folder)).finished:
        return False
    require_same(folder, job.request, job.reporting.healthy)
    if not job.space or not run.record.search:
        return True
    return min(run.record.search.trials, len(read_log(folder / "trials.csv", job.space))) >= job.trials


def _describe(job: Job) -> None:
    split, audit = job.split, job.inputs.audit
    say(f"Split: {_parts(job)}")
    if job.reporting.healthy is not None:
        say(about_healthy(job.reporting.healthy, audit.dataset.classes))
    if job.reporting.pseudonymize:
        say(CACHE_NOTE)
    for text in (*(f"Audit: {finding.message}" for finding in audit.findings), *split.notes, *job.notes):
        say(text)
    if left_out := len(audit.dataset.omitted) + len(split.omitted):
        say(f"{counted(left_out, 'image')} left out in all; left_out.csv names each, with the reason.")


def _parts(job: Job) -> str:
    """The sizes of the split's parts, in words. Cross-validation uses training and validation images alike."""
    if job.folds:
        return f"{len(job.folds)} folds, so that every image is tested once"
    train, validation = len(job.split.train), len(job.split.validation)
    test = f"{len(job.split.test):,} test" if job.split.test else "no test"
    method = job.space or solver_of(job.recipe.stages[-1])
    if method.cross_validates:
        return f"{train + validation:,} for training and cross-validation, {test}"
    return f"{train:,} train, {validation:,} validation, {test}"
