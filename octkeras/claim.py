"""Taking an output folder: never another's files, never two processes, never other settings."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from . import files
from .errors import UserError
from .run import FORMAT, INFO, read_info, write_json

_LOCK = ".octkeras.lock"
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints")


@contextmanager
def claimed(folder: Path, request: Mapping[str, Any], resume_from: Path | None = None) -> Iterator[dict[str, Any]]:
    """Lock the folder, and yield its run.json. `request` holds all that decides the results, by name."""
    require_free(folder, INFO)
    if (folder / INFO).exists():
        require_same(folder, request)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is working in '{folder}'. Wait for it, or give another --out.") from None
    try:
        if not (folder / INFO).exists():
            write_json(folder / INFO, {"format": FORMAT, "finished": False, "request": request})
        require_same(folder, request)
        for leftover in folder.rglob(f"{files.PARTIAL}*"):
            leftover.unlink(missing_ok=True)
        if resume_from and not read_info(folder).get("finished"):
            require_same(resume_from, request)
            _copy_absent(resume_from, folder)
        yield read_info(folder)
    finally:
        lock.release()


def require_free(folder: Path, marker: str | None = None) -> None:
    """The folder must be new, empty, or ours, which the file `marker` shows."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"'{folder}' is a file. Give a new or empty folder.")
    if folder.is_dir() and not (marker and (folder / marker).exists()):
        ignored = (files.PARTIAL, _LOCK, *_LITTER)
        if other := next((path.name for path in folder.iterdir() if not path.name.startswith(ignored)), None):
            raise UserError(f"'{folder}' holds other files, such as '{other}'. Give a new or empty folder.")


def require_same(folder: Path, request: Mapping[str, Any]) -> None:
    info, request = read_info(folder), json.loads(json.dumps(request))
    before, unasked = info.get("request", {}), info.get("migrated", {}).get("unasked", ())
    changed = [name for name in {**before, **request} if before.get(name) != request.get(name) and name not in unasked]
    if "command" in changed or "data" in changed:
        changed = ["command" if "command" in changed else "data"]
    if changed:
        shown = ", ".join(f"{name} ({before.get(name)} then, {request.get(name)} now)" for name in changed[:4])
        raise UserError(f"'{folder}' holds a run that differs in {shown}. Give another --out, or the same as then.")


def _copy_absent(source: Path, folder: Path) -> None:
    """Each run.json comes after the files that it describes, so that an interrupted copy can be repeated."""
    paths = [path for path in source.rglob("*") if path.is_file() and not path.name.startswith((files.PARTIAL, _LOCK))]
    for path in sorted(paths, key=lambda path: (path.name == INFO, -len(path.parts))):
        target = folder / path.relative_to(source)
        if not target.exists() or target == folder / INFO:
            with files.publishing(target) as partial:
                shutil.copyfile(path, partial)
