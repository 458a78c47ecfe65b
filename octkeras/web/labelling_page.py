"""The server's side of the labelling page. A scan is asked for by its number in the pool, and never by a path."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

import cv2
import numpy as np
from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from ..data.formats.images import read_image
from ..data.names import folded
from ..labelling import label_table
from ..labelling.background import Background
from ..labelling.grader import AnswerStands, Grader
from ..labelling.session import LabellingSession
from ..support.errors import UserError
from .labelling_views import Json, Views

LARGEST_REQUEST = 2**17
_LONGEST_NAME, _LONGEST_NOTE = 80, 2000
_THUMBNAIL = 360  # pixels, on the longer side
_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Action(BaseModel):
    """The body of a POST. `id` names an answer or a skip, so that undo can ask for that very one."""

    id: str = Field(default_factory=lambda: uuid4().hex)
    scan: int = -1
    versions: dict[int, int] = {}  # of the slices that it is for
    settling: bool = False
    among: list[str] = []  # the names that were on the screen
    labels: list[str] | None = None
    note: str | None = Field(None, max_length=_LONGEST_NOTE)
    unsure: bool = False
    whole_eye: bool = False
    old: str = ""
    new: str = Field("", max_length=_LONGEST_NAME)
    yes: bool = False

    @property
    def response(self) -> label_table.Response:
        return label_table.Response(self.labels, self.note, self.unsure, self.whole_eye)


_Handler = Callable[[Views, Action], Any]


class LabellingPage:
    """The routes by which `static/label.js` drives a session. `?grader=NAME` says who asks."""

    def __init__(self, session: LabellingSession, background: Background) -> None:
        self._session, self._background = session, background
        self._views: dict[str, Views] = {}

    def routes(self) -> list[Route]:
        questions: dict[str, _Handler] = {
            "state": lambda views, _: views.state(),
            "next": lambda views, _: views.next(),
            "upcoming": lambda views, _: views.grader.upcoming(),
            "gallery": lambda views, _: {"cards": views.gallery()},
            "doubtful": self._doubtful,
            "scans/{scan:int}": lambda views, action: views.scan(self._checked(action.scan)),
        }
        actions: dict[str, _Handler] = {
            "answer": self._answer,
            "skip": self._skip,
            "undo": self._undo,
            "name": self._name,
            "theirs": self._theirs,
            "compare": lambda views, _: {"cards": views.disagreements(), "agreement": views.agreement()},
            "train": self._train,
        }
        return [
            *(Route(f"/{path}", self._endpoint(handler)) for path, handler in questions.items()),
            *(Route(f"/{path}", self._endpoint(handler), methods=["POST"]) for path, handler in actions.items()),
            Route("/scans/{scan:int}/picture", self._picture),
            Route("/scans/{scan:int}/thumbnail", self._thumbnail),
            Route("/report", self._report),
        ]

    def _endpoint(self, handler: _Handler) -> Callable[[Request], Awaitable[Response]]:
        def reply(request: Request, action: Action) -> Response:
            with self._session.lock:
                return JSONResponse(handler(self._views_for(request), action))

        async def endpoint(request: Request) -> Response:
            try:
                body = await request.body()
                action = Action.model_validate_json(body) if request.method == "POST" else Action(**request.path_params)
            except ValidationError:
                raise UserError("The request is not the page's. Reload the page.") from None
            return await run_in_threadpool(reply, request, action)

        return endpoint

    def _views_for(self, request: Request) -> Views:
        name = " ".join(request.query_params.get("grader", "").split()) or self._session.grader
        if len(name) > _LONGEST_NAME:
            raise UserError(f"A grader's name has at most {_LONGEST_NAME} letters. Give a shorter one.")
        if folded(name) not in self._views:
            name = next((own for own in self._session.table.graders() if folded(own) == folded(name)), name)
            self._views[folded(name)] = Views(self._session, self._background, Grader(self._session, name))
        return self._views[folded(name)]

    def _answer(self, views: Views, action: Action) -> Json:
        task, scans = self._session.table.task, list(map(self._checked, action.versions))
        if task.allows(task.classes) and set(action.among) != set(task.classes):  # one unseen would be saved as absent
            raise UserError("The findings have changed in another tab. Look at the list, and save again.")
        try:
            saved = views.grader.answer(action.versions, action.response, action.id, settling=action.settling)
        except AnswerStands as refusal:
            return {"refusal": str(refusal), **views.next()}
        guess = views.grader.guess(scans[0]) if len(scans) == 1 and action.labels is not None else None
        return {"saved": saved, "guess": guess, **views.next()}

    def _skip(self, views: Views, action: Action) -> Json:
        views.grader.skip(self._checked(action.scan), action.versions.get(action.scan, 0), action.response, action.id)
        return views.next()

    def _undo(self, views: Views, action: Action) -> Json:
        views.grader.undo(self._checked(action.scan), action.id)
        return {"scan": views.scan(action.scan), "state": views.state()}

    def _name(self, views: Views, action: Action) -> Json:
        self._session.rename(action.old, action.new)
        return {"state": views.state()}

    def _theirs(self, views: Views, action: Action) -> Json:
        views.grader.grade_theirs(action.yes)
        return views.next()

    def _train(self, views: Views, action: Action) -> Json:
        warnings = list(views.warnings())
        if not self._session.labels(test=False):
            need = "There are no labels to train on yet. Each class needs those of at least 3 patients."
            raise UserError(" ".join([need, *warnings]))
        if warnings and not action.yes:
            return {"warnings": warnings}
        self._background.start_training()
        for each in self._views.values():
            each.has_trained = each is views
        return {"state": views.state()}

    def _doubtful(self, views: Views, action: Action) -> Json:
        if views.grader.is_blind:
            raise UserError("The model's doubts would give away the other grader's answers. Finish grading first.")
        scans, checked = self._session.doubtful()
        own = [scan for scan in scans if views.grader.opinion(scan) is self._session.table.grading(scan).standing]
        unchecked = len(self._session.labels(test=False)) - checked
        return {"scans": own, "doubted": len(scans), "checked": checked, "unchecked": unchecked}

    def _picture(self, request: Request) -> Response:
        # Lossless, and with no compression to wait for.
        return Response(cv2.imencode(".bmp", self._pixels(request))[1].tobytes(), media_type="image/bmp")

    def _thumbnail(self, request: Request) -> Response:
        pixels = self._pixels(request)
        size = [max(1, _THUMBNAIL * side // max(pixels.shape[:2])) for side in (pixels.shape[1], pixels.shape[0])]
        small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        return Response(cv2.imencode(".jpg", small)[1].tobytes(), media_type="image/jpeg")

    def _pixels(self, request: Request) -> np.ndarray:
        pixels = read_image(self._session.pool.image(self._checked(request.path_params["scan"])))
        return pixels[..., ::-1] if pixels.ndim == 3 else pixels

    def _report(self, request: Request) -> Response:
        with self._session.lock:
            if not self._background.run or not self._views_for(request).may_see_report:
                raise HTTPException(404, "No model has been trained in this session, or you are still grading blind.")
            headers = {"Content-Security-Policy": _REPORT_POLICY}
            return FileResponse(self._background.run.path / "report.html", headers=headers)

    def _checked(self, scan: int) -> int:
        if not 0 <= scan < len(self._session.pool):
            raise HTTPException(404, "There is no such scan.")
        return scan
