"""The lock on an output folder. It refuses a second process, a run with other settings, and the user's files."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..support import files
from ..support.errors import UserError
from .record import RECORD_FILE, Status
from .run import read_status
from .writer import write_status

_LOCK = ".octkeras.lock"
_SYSTEM_FILES = (".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints")


@contextmanager
def locked(folder: Path, request: Mapping[str, Any], resume_from: Path | None = None) -> Iterator[Status]:
    """Lock the folder, and yield its run.json. `request` holds all that decides the results, by name."""
    require_free(folder, RECORD_FILE)
    if (folder / RECORD_FILE).exists():
        require_same(folder, request)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is working in '{folder}'. Wait for it, or give another --out.") from None
    with lock:
        if not (folder / RECORD_FILE).exists():
            write_status(folder, Status(command=request["command"], request=dict(request)))
        require_same(folder, request)
        for leftover in folder.rglob(f"{files.PARTIAL}*"):
            leftover.unlink(missing_ok=True)
        if resume_from and not read_status(folder).finished:
            require_same(resume_from, request)
            _copy_absent(resume_from, folder)
        yield read_status(folder)


def require_free(folder: Path, marker: str | None = None) -> None:
    """Refuse a folder unless it is new, empty, or ours, which the file `marker` shows."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"'{folder}' is a file. Give a new or empty folder.")
    if folder.is_dir() and not (marker and (folder / marker).exists()):
        ignored = (files.PARTIAL, _LOCK, *_SYSTEM_FILES)
        if other := next((path.name for path in folder.iterdir() if not path.name.startswith(ignored)), None):
            raise UserError(f"'{folder}' holds other files, such as '{other}'. Give a new or empty folder.")


def differences(status: Status, request: Mapping[str, Any]) -> list[str]:
    """The names in which a request differs from that of a stored run."""
    before, now = status.request, json.loads(json.dumps(request))
    return [name for name in before | now if before.get(name) != now.get(name) and name not in status.migration.unasked]


def require_same(folder: Path, request: Mapping[str, Any], healthy: str | None = None) -> None:
    """Refuse a folder whose run was asked for with other settings, or was scored with another `healthy` class."""
    status, request = read_status(folder), json.loads(json.dumps(request))
    before, migration, changed = status.request, status.migration, differences(status, request)
    if "command" in changed or "data" in changed:
        changed = ["command" if "command" in changed else "data"]
    if changed:
        shown = ", ".join(f"{name} ({before.get(name)} then, {request.get(name)} now)" for name in changed[:4])
        fix = "Give another --out, or the same as then."
        if migration.had_other_defaults:
            fix += f" An earlier octkeras started it, so for its settings add --recipe '{folder / 'recipe.yaml'}'."
        raise UserError(f"'{folder}' holds a run that differs in {shown}. {fix}")
    guessed = migration.guessed_healthy
    if guessed is not None and healthy is not None and guessed != ([healthy] if healthy else []):
        raise UserError(
            f"'{folder}' holds a run that took {' and '.join(guessed) or 'no class'} as healthy, "
            f"and now it is {healthy or 'none'}. Give another --out."
        )


def _copy_absent(source: Path, folder: Path) -> None:
    """Copy the files that `folder` lacks. Each run.json comes after its files, so a stopped copy can resume."""
    paths = [path for path in source.rglob("*") if path.is_file() and not path.name.startswith((files.PARTIAL, _LOCK))]
    for path in sorted(paths, key=lambda path: (path.name == RECORD_FILE, -len(path.parts))):
        target = folder / path.relative_to(source)
        if not target.exists() or target == folder / RECORD_FILE:
            with files.atomic_path(target) as partial:
                shutil.copyfile(path, partial)
