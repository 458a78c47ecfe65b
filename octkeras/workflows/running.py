"""Carrying out a job in its folder, from wherever an earlier attempt stopped."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .. import deadline
from ..claim import claimed, require_same
from ..console import say
from ..data.wording import counted
from ..evaluation.healthy import about_healthy
from ..run import INFO, Run
from ..search.log import read_log
from .job import Job
from .options import Options
from .planning import folder_for
from .pseudonyms import CACHE_NOTE
from .reporting import require_scored_with

if TYPE_CHECKING:
    from .cluster import Cluster


def launch(job: Job, options: Options) -> Run:
    """The run is unfinished if it reached the time limit."""
    folder, earlier = folder_for(job, options.get("out")), options.get("resume_from")
    with until_time_is_up(options.get("time_limit")), cluster_at(options.get("ray")) as cluster:
        execute(job, folder, cluster, Path(earlier).expanduser() if earlier else None)
    return Run(folder)


@contextmanager
def until_time_is_up(minutes: float | None) -> Iterator[None]:
    try:
        with deadline.within(minutes):
            yield
    except deadline.TimeIsUp:
        say("The time limit is reached. The same command continues from here.")


def cluster_at(address: str | None) -> "AbstractContextManager[Cluster | None]":
    if not address:
        return nullcontext()
    from .cluster import Cluster

    return Cluster(address)


def execute(job: Job, folder: Path, cluster: "Cluster | None" = None, resume_from: Path | None = None) -> None:
    with claimed(folder, job.request, resume_from) as info:
        if is_done(job, folder):
            say(f"The run in '{folder}' is finished already.")
            return
        from .fitting import announce_device, fit_and_store  # Keras takes seconds to start

        if not job.child:
            announce_device()
            _describe(job)
        folds = {
            folder / "folds" / str(number): replace(job, split=split, folds=(), child=True)
            for number, split in enumerate(job.folds, start=1)
        }
        execute_all(folds, cluster)
        fit_and_store(job, folder, info, [Run(path) for path in folds], cluster)


def execute_all(jobs: Mapping[Path, Job], cluster: "Cluster | None") -> None:
    """Child runs, each in its own folder."""
    waiting = {folder: job for folder, job in jobs.items() if not is_done(job, folder)}
    if cluster:
        cluster.execute_all(waiting)
        return
    for folder, job in waiting.items():
        deadline.check()
        say(f"Run {list(jobs).index(folder) + 1} of {len(jobs)}: {folder}")
        execute(job, folder)


def is_done(job: Job, folder: Path) -> bool:
    if not (folder / INFO).exists() or not (run := Run(folder)).finished:
        return False
    require_same(folder, job.request)
    require_scored_with(run, job.reporting.healthy)
    return (
        not job.space
        or min(run.info["search"]["trials"], len(read_log(folder / "trials.csv", job.space))) >= job.trials
    )


def _describe(job: Job) -> None:
    split, audit = job.split, job.material.audit
    tested = f"{len(job.folds)} folds" if job.folds else f"{len(split.test):,} test"
    say(f"Split: {len(split.train):,} train, {len(split.validation):,} validation, {tested}")
    if job.reporting.healthy is not None:
        say(about_healthy(job.reporting.healthy, audit.dataset.classes))
    if job.reporting.pseudonymize:
        say(CACHE_NOTE)
    for text in (*(f"Audit: {finding.message}" for finding in audit.findings), *split.notes, *job.notes):
        say(text)
    if left_out := len(audit.dataset.omitted) + len(split.omitted):
        say(f"{counted(left_out, 'image')} left out in all; left_out.csv names each, with the reason.")
