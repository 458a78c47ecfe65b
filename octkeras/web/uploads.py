"""Storing the files of a request as they arrive. Starlette would keep each one open, and macOS allows only 256."""

import shutil
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import File, create_form_parser
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from ..support.errors import UserError


async def store_uploads(request: Request, folder: Path, most: int) -> None:
    """Write each file of a multipart form into `folder`. More than `most` files are refused."""
    count, latest = 0, ExitStack()

    def on_file(upload: File) -> None:
        nonlocal count
        count += 1
        latest.close()  # the one before: older parsers touch the last file again at the form's end
        latest.callback(upload.close)
        if count > most:
            raise UserError(f"That is over the limit of {most:,} files. Send fewer.")
        _store(upload, folder)

    chunks = request.stream()
    try:
        parser = create_form_parser({"Content-Type": request.headers.get("content-type", "").encode()}, None, on_file)
        async for chunk in chunks:
            await run_in_threadpool(parser.write, chunk)
    except FormParserError:
        raise UserError("The upload is no form with files. Drop the files on the page again.") from None
    finally:
        latest.close()
        async for _ in chunks:  # a browser reads no reply until it has sent all
            pass


def _store(upload: File, folder: Path) -> None:
    """Under its own relative name, which can tell the patient, the eye and the volume."""
    name = PurePosixPath((upload.file_name or b"").decode(errors="replace"))
    path = folder.joinpath(*name.parts)
    if "\0" in str(name) or not name.parts or ".." in name.parts or not path.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"Cannot take a file named '{name}'. Rename it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            upload.file_object.seek(0)
            shutil.copyfileobj(upload.file_object, file)
    except FileExistsError:
        raise UserError(f"Two of the files are named '{name}'. Drop them one after the other.") from None
