"""--ray: trials, folds and seeds on a Ray cluster. Images and weights travel through Ray, not a shared disk."""

import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock

from ...recipe import Recipe
from ...runs.lock import locked
from ...runs.record import RECORD_FILE
from ...search.space import Point
from ...support import deadline, files
from ...support.cache import cache_folder, key_of
from ...support.console import say
from ...support.errors import UserError
from ..plan.job import Job
from .executor import Execute, Executor
from .ray_internals import start_on_loopback

if TYPE_CHECKING:
    from ...search.trials import TrialResult

LOCAL = "local"
_RETRIES = 5  # of a task whose worker died
_CHUNK = 2**26


@dataclass(frozen=True)
class _SentFiles:
    """The files of some jobs, in Ray's object store."""

    key: str
    chunks: list[Any]
    size: int


class RayExecutor(Executor):
    """An executor on the Ray cluster at `address`, or on this machine for "local". Use it in a `with` block."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._tasks: list[Any] = []
        self._sent: dict[tuple[Path, ...], _SentFiles] = {}

    def __enter__(self) -> Self:
        if not find_spec("ray"):
            raise UserError("--ray needs Ray. Install octkeras with its `ray` extra.")
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            raise UserError("This process is connected to Ray already. Call ray.shutdown() first.")
        quiet: dict[str, Any] = {"logging_level": "ERROR", "log_to_driver": False}
        try:
            if self._address == LOCAL:
                start_on_loopback(**quiet)
            import ray

            if not ray.is_initialized():
                ray.init(self._address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise UserError(f"Cannot reach a Ray cluster at '{self._address}': {error}") from None
        self.ray, resources = ray, ray.cluster_resources()
        cores, cards = int(resources.get("CPU", 1)), int(resources.get("GPU", 0))
        # Each worker holds a backbone, so one for every core would exhaust a laptop's memory.
        smallest = min(int(node["Resources"]["CPU"]) for node in ray.nodes() if node["Resources"].get("CPU"))
        share = max(1, min(4, cores // 2, smallest))
        self._needs: dict[str, Any] = {"num_gpus": 1, "max_calls": 0} if cards else {"num_cpus": share}
        self.width = cards or cores // share
        say(f"Ray: {self.width} workers")
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._sent:
                self._delete_sent_files()
        finally:
            self.ray.shutdown()

    def _delete_sent_files(self) -> None:
        """Delete the images from every machine, even where the worker that unpacked them was killed."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        for task in self._tasks:
            self.ray.cancel(task, force=True)
        if self._tasks:  # one may still be unpacking
            self.ray.wait(self._tasks, num_returns=len(self._tasks), timeout=30)
        keys = [sent.key for sent in self._sent.values()]
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], False) for node in self.ray.nodes() if node["Alive"]]
        tasks = [self.ray.remote(num_cpus=0, scheduling_strategy=at)(_discard).remote(keys) for at in places]
        self.ray.wait(tasks, num_returns=len(tasks), timeout=60)

    def release_gpus(self) -> None:
        """Stop the local workers, since an idle one keeps its GPU's memory."""
        if self._address == LOCAL and "num_gpus" in self._needs:
            self.ray.shutdown()

    def trial_runner(self, job: Job, trainer: object, checkpoints: Path | None) -> "_Trials":
        return _Trials(self, job)

    def run_children(self, jobs: Mapping[Path, Job], execute: Execute) -> None:
        if self._address != LOCAL and any(job.reporting.pseudonymize for job in jobs.values()):
            raise UserError("Folds on other machines would not have your pseudonyms' key. Use --ray with no address.")
        sent = self.send_files(jobs.values())
        pending = {self.start(_child, execute, sent, job, folder.absolute()): folder for folder, job in jobs.items()}
        while pending:
            task, contents = self.next_result(pending)
            folder = pending.pop(task)
            with locked(folder, jobs[folder].request):
                for name in sorted(contents, key=lambda name: name == RECORD_FILE):
                    files.write(folder / name, contents[name])
            say(f"Run {len(jobs) - len(pending)} of {len(jobs)} is done: {folder}")

    def send_files(self, jobs: Iterable[Job]) -> _SentFiles | None:
        if self._address == LOCAL:
            return None
        paths = tuple(sorted({path for job in jobs for path in _files(job)}))
        if paths in self._sent:
            return self._sent[paths]
        chunks, chunk, size = [], {}, 0
        for path in paths:
            chunk[_sent_name(path)] = content = path.read_bytes()
            size += len(content)
            if size > _CHUNK or path == paths[-1]:
                chunks.append(self.ray.put(chunk))
                chunk, size = {}, 0
        self._sent[paths] = _SentFiles(uuid.uuid4().hex, chunks, sum(path.stat().st_size for path in paths))
        return self._sent[paths]

    def start(self, work: Any, *arguments: Any) -> Any:
        self._tasks.append(self.ray.remote(max_retries=_RETRIES, **self._needs)(work).remote(*arguments))
        return self._tasks[-1]

    def next_result(self, tasks: Iterable[Any]) -> tuple[Any, Any]:
        while not (ready := self.ray.wait(list(tasks), timeout=1)[0]):
            deadline.check()
        self._tasks.remove(ready[0])
        try:
            return ready[0], self.ray.get(ready[0])
        except self.ray.exceptions.RayTaskError as error:
            raise error.cause from None if isinstance(error.cause, UserError) else error
        except self.ray.exceptions.RayError as error:
            cause = type(error).__name__
            raise UserError(f"Ray lost a task {_RETRIES} times ({cause}). Check the workers, then run again.") from None


class _Trials:
    def __init__(self, cluster: RayExecutor, job: Job) -> None:
        self._cluster, self._sent, self._job = cluster, cluster.send_files([job]), cluster.ray.put(job)
        self._key = key_of(job.request)
        self._running: dict[Any, Point] = {}
        self.width = 1  # the first trial fills the cache, which the other workers of its machine then share

    def submit(self, point: Point, recipe: Recipe, to_beat: float | None) -> None:
        self._running[self._cluster.start(_trial, self._sent, self._job, self._key, recipe, to_beat)] = point

    def collect(self) -> "tuple[Point, TrialResult]":
        task, outcome = self._cluster.next_result(self._running)
        self.width = self._cluster.width
        return self._running.pop(task), outcome


# What follows runs on the workers, which keep their trainer from one task to the next.
_trainers: dict[str, Any] = {}


def _trial(sent: _SentFiles | None, job: Job, key: str, recipe: Recipe, to_beat: float | None) -> "TrialResult":
    from ...search.trials import run_trial
    from ...training.trainer import Trainer

    if key not in _trainers:
        job = _with_local_files(job, sent)
        _trainers.clear()
        _trainers[key] = Trainer(job.inputs, job.split.train, job.split.validation)
    return run_trial(_trainers[key], recipe, to_beat)


def _child(execute: Execute, sent: _SentFiles | None, job: Job, home: Path) -> dict[str, bytes]:
    """Carry out a child run, and return its files. A local worker writes to `home` itself, and so can resume."""
    if sent is None:
        execute(job, home)
        return {}
    with tempfile.TemporaryDirectory() as folder:
        execute(_with_local_files(job, sent), Path(folder))
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.startswith(".")}


def _with_local_files(job: Job, sent: _SentFiles | None) -> Job:
    """The job with its files where the first worker of this machine put them, and this machine's cache."""
    import ray

    if sent is None:
        return job
    folder = _folder_of(sent.key)
    folder.mkdir(mode=0o700, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "whole").exists():
            if shutil.disk_usage(folder).free < sent.size:
                raise UserError(f"A worker has no room for {sent.size / 1e9:.1f} GB in '{folder.parent}'. Free some.")
            for chunk in sent.chunks:
                for name, content in ray.get(chunk).items():
                    (folder / name).write_bytes(content)
            (folder / "whole").touch()
    return job.moved(lambda path: folder / _sent_name(path), cache_folder())


def _discard(keys: Iterable[str]) -> None:
    for key in keys:
        shutil.rmtree(_folder_of(key), ignore_errors=True)


def _folder_of(key: str) -> Path:
    return Path(tempfile.gettempdir()) / f"octkeras-{key}"


def _files(job: Job) -> Iterator[Path]:
    yield from (ref.path for ref in job.inputs.audit.digests)
    yield from (weights.path for weights in job.inputs.weights.values() if weights)


def _sent_name(path: Path) -> str:
    return key_of(str(path)) + "".join(path.suffixes[-2:])
