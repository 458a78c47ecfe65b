"""The server's side of the prediction page. An upload lives in a temporary folder for as long as its request."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..data.dataset import Case, Omission
from ..data.formats.spool import spool
from ..data.readers.discovery import find_images
from ..engine.plan.report_options import with_healthy
from ..evaluation.decisions import prediction_columns
from ..inference.predictor import embed_files, predictions_for_files
from ..inference.stored_model import detector_of, explainer_of, runner_of
from ..runs.run import Run
from ..support.errors import UserError
from ..support.spreadsheet import to_csv
from .answers import Answers, about_model, answers_for, render
from .uploads import store_uploads

LARGEST_UPLOAD = 2 * 10**9  # bytes at a time
MOST_FILES = 5000


class PredictionPage:
    """The routes by which `static/serve.js` gets a run's answers for uploaded scans."""

    def __init__(self, run: Run, healthy: str | None) -> None:
        if len({spec.modality for spec in run.inputs}) > 1:
            raise UserError(
                "This model needs a scan and a photograph of each eye, which only a table can pair. "
                "Use `octkeras predict RUN TABLE --report PAGE.html`."
            )
        self._run, self._policy = run, run.record.policy
        if healthy is not None:
            self._policy = with_healthy(self._policy, [Case("", {})], "scan", healthy, None)
        self._model, self._detector, self._explainer = runner_of(run), detector_of(run), explainer_of(run)
        self._one_at_a_time = threading.Lock()

    def routes(self) -> list[Route]:
        about = {"model": about_model(self._run), "largest": LARGEST_UPLOAD, "mostFiles": MOST_FILES}
        return [Route("/about", lambda _: JSONResponse(about)), Route("/predict", self._predict, methods=["POST"])]

    async def _predict(self, request: Request) -> Response:
        with TemporaryDirectory(prefix="octkeras-upload-") as folder:
            await store_uploads(request, Path(folder), MOST_FILES)
            return JSONResponse(await run_in_threadpool(self._reply_to, Path(folder)))

    def _reply_to(self, folder: Path) -> dict[str, Any]:
        with self._one_at_a_time:
            try:
                answers = self._answers_in(folder)
            finally:
                spool.clear()  # it holds the frames of compressed volumes
        columns = [*prediction_columns(self._policy, pooled=True), "visit"]  # always all, so that drops' tables join
        return {
            "html": render("answers.html", self._run, answers),
            "page": render("page.html", self._run, answers),
            "csv": to_csv([card.answer.row(columns) for card in answers.cards], columns),
        }

    def _answers_in(self, folder: Path) -> Answers:
        inputs = self._run.inputs
        cases, omitted = find_images([folder], inputs[0].modality)
        put_right: list[str] = []
        embedded = embed_files(self._model, inputs, cases, omitted.append, put_right.append)
        scans = predictions_for_files(embedded, self._policy.task, self._detector, cases, omitted)
        omitted = [Omission(each.image, each.reason, _cause(each, folder)) for each in omitted]
        if not cases and not omitted:
            raise UserError("None of those files is a scan. Drop pictures, DICOM files or a device's export.")
        if not scans.cases and not scans.undiagnosed:
            return Answers(omitted=omitted)
        answers = answers_for(self._run, scans, self._policy, self._explainer)
        return replace(answers, notes=[*put_right, *answers.notes], omitted=omitted)


def _cause(omission: Omission, folder: Path) -> str:
    """Without the temporary path, which means nothing to the reader."""
    return omission.detail.removeprefix(f"Cannot read '{folder / omission.image}': ").replace(f"{folder}{os.sep}", "")
