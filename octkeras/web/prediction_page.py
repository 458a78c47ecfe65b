"""The server's side of the prediction page. An upload lives in a temporary folder for as long as its request."""

import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..data.dataset import Case
from ..data.formats.memoize import MemoizedPerFile
from ..data.formats.spool import spool
from ..engine.plan.records import with_records_for
from ..engine.plan.report_options import with_healthy
from ..runs.run import Run
from ..support.console import say
from ..support.errors import UserError
from .dropped import DroppedScans
from .dropped_records import table_needed
from .uploads import store_uploads

LARGEST_UPLOAD = 2 * 10**9  # bytes at a time
MOST_FILES = 5000


class PredictionPage:
    """The routes by which `static/serve.js` adds scans to the list, and gets it as HTML, as a page or as a table."""

    def __init__(self, run: Run, healthy: str | None) -> None:
        if len({spec.modality for spec in run.inputs}) > 1:
            raise UserError(
                "This model needs a scan and a photograph of each eye, which only a table can pair. "
                "Use `octkeras predict RUN TABLE --report PAGE.html`."
            )
        if run.covariates:
            with_records_for(run, [])  # it refuses a run whose pseudonyms are of another key
            say(f"This model also reads patient records. With the scans, or before them, drop {table_needed(run)}.")
        policy = run.record.policy
        if healthy is not None:
            policy = with_healthy(policy, [Case("", {})], "scan", healthy, None)
        elif (
            policy.healthy is None
            and policy.task.severity(None, policy.positive).all()
            and policy.task.healthy_candidates
        ):
            say("This run does not know its healthy class. Add --healthy CLASS for one answer for each eye.")
        if caution := run.record.cautions.get("healthy"):
            say(caution)
        self._dropped = DroppedScans(run, policy)
        self._one_at_a_time = threading.Lock()
        self._addresses: dict[bytes, str] = {}
        self._change(self._dropped.clear)

    def routes(self) -> list[Route]:
        return [
            Route("/limits", lambda _: JSONResponse({"largest": LARGEST_UPLOAD, "mostFiles": MOST_FILES})),
            Route("/list", lambda _: JSONResponse(self._list())),
            Route("/progress", lambda _: JSONResponse(self._dropped.progress)),
            Route("/pictures/{name}", self._picture),
            Route("/predict", self._predict, methods=["POST"]),
            Route("/lost", self._lost, methods=["POST"]),
            Route("/clear", lambda _: self._change(self._dropped.clear), methods=["POST"]),
            Route("/answers.{kind}", self._saved),
        ]

    async def _predict(self, request: Request) -> Response:
        self._dropped.progress = 0
        with TemporaryDirectory(prefix="octkeras-upload-") as folder:
            await store_uploads(request, Path(folder), MOST_FILES)
            return await run_in_threadpool(self._change, lambda: self._dropped.add(Path(folder)))

    async def _lost(self, request: Request) -> Response:
        try:
            names = TypeAdapter(list[str]).validate_json(await request.body())
        except ValidationError:
            raise UserError("The request is not the page's. Reload the page.") from None
        return await run_in_threadpool(self._change, lambda: self._dropped.add_lost(names))

    def _change(self, change: Callable[[], None]) -> Response:
        with self._one_at_a_time:
            try:
                change()
            finally:
                spool.clear()  # it holds the frames of compressed volumes
                MemoizedPerFile.forget_all()
            answers = self._dropped.answers()
            addresses = {
                each: self._addresses.get(each) or f"pictures/{uuid4().hex}" for each in answers.views.pictures()
            }
            self._pictures = {address: picture for picture, address in addresses.items()}
            self._answers, self._addresses, self._html = answers, addresses, answers.as_list(addresses)
            self._is_saved = False
            return JSONResponse(self._list())

    def _list(self) -> dict[str, Any]:
        filled = bool(self._answers.worklist.rows or self._answers.worklist.unused)
        return {**self._html, "filled": filled, "unsaved": filled and not self._is_saved}

    def _saved(self, request: Request) -> Response:
        answers, is_table = self._answers, request.path_params["kind"] == "csv"
        content = answers.as_table() if is_table else answers.as_page().encode()
        self._is_saved = answers is self._answers
        return Response(content, media_type="text/csv" if is_table else "text/html")

    def _picture(self, request: Request) -> Response:
        if not (picture := self._pictures.get(f"pictures/{request.path_params['name']}")):
            raise HTTPException(404, "There is no such picture.")
        return Response(picture, media_type="image/webp" if picture.startswith(b"RIFF") else "image/jpeg")
