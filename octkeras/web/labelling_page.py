"""The server's side of the labelling page. A scan is asked for by its number in the pool, and never by a path."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any
from uuid import uuid4

import cv2
from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from ..data.formats.images import read_image
from ..labelling.background import Background
from ..labelling.session import AnsweredElsewhere, LabellingSession
from ..runs.pseudonyms import naming
from ..support.errors import UserError

LARGEST_REQUEST = 2**16
_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_text = naming(pseudonymize=False)  # a file's name need not be valid Unicode, and JSON must be


class Action(BaseModel):
    """The body of a POST. `id` names an answer or a skip, so that undo can ask for that very one."""

    id: str = Field(default_factory=lambda: uuid4().hex)
    scan: int = -1
    version: int = 0
    labels: list[str] | None = None
    name: str = ""


class LabellingPage:
    """The routes by which `static/label.js` drives a session."""

    def __init__(self, session: LabellingSession, background: Background) -> None:
        self._session, self._background = session, background

    def routes(self) -> list[Route]:
        actions = {"answer": self._answer, "skip": self._skip, "undo": self._undo, "name": self._name}
        return [
            Route("/state", lambda _: JSONResponse(self._state())),
            Route("/next", lambda _: JSONResponse(self._next())),
            Route("/upcoming", lambda _: JSONResponse(self._session.upcoming())),
            Route("/doubtful", lambda _: JSONResponse(self._doubtful())),
            Route("/scans/{scan:int}", lambda request: JSONResponse(self._described(self._scan_in(request)))),
            Route("/scans/{scan:int}/picture", self._picture),
            Route("/report", self._report),
            Route("/train", self._posted(self._train), methods=["POST"]),
            *(Route(f"/{name}", self._posted(action), methods=["POST"]) for name, action in actions.items()),
        ]

    def _posted(self, act: Callable[[Action], dict[str, Any]]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            try:
                action = Action.model_validate_json(await request.body())
            except ValidationError:
                raise UserError("The request is not the page's. Reload the page.") from None
            return JSONResponse(await run_in_threadpool(act, action))

        return endpoint

    def _answer(self, action: Action) -> dict[str, Any]:
        try:
            guess = self._session.answer(self._checked(action.scan), action.version, action.labels, action.id)
        except AnsweredElsewhere as refusal:
            return {"refusal": str(refusal), **self._next()}
        return {"guess": guess, **self._next()}

    def _skip(self, action: Action) -> dict[str, Any]:
        self._session.skip(self._checked(action.scan))
        return self._next()

    def _undo(self, action: Action) -> dict[str, Any]:
        self._session.undo(self._checked(action.scan), action.id)
        return {"scan": self._described(action.scan), "state": self._state()}

    def _name(self, action: Action) -> dict[str, Any]:
        self._session.add_name(action.name)
        return {"state": self._state()}

    def _train(self, action: Action) -> dict[str, Any]:
        if not self._session.labels(test=False):
            raise UserError("There are no labels to train on yet. Each class needs those of at least 3 patients.")
        self._background.start_training()
        return {"state": self._state()}

    def _doubtful(self) -> dict[str, Any]:
        scans, checked = self._session.doubtful()
        return {"scans": scans, "checked": checked, "unchecked": len(self._session.labels(test=False)) - checked}

    def _next(self) -> dict[str, Any]:
        scan = self._session.current()
        return {"scan": None if scan is None else self._described(scan), "state": self._state()}

    def _described(self, scan: int) -> dict[str, Any]:
        session, table = self._session, self._session.table
        case = session.pool.cases[scan]
        with session.lock:
            return {
                "id": scan,
                "version": session.version(scan),
                "name": _text(case.id),
                "eye": case.eye,
                "slices": session.pool.slices_beside(scan),
                "labels": table.labels_of(scan) or table.ticked(scan),
            }

    def _state(self) -> dict[str, Any]:
        session, background, task = self._session, self._background, self._session.table.task
        labels = [*session.labels(test=False).values(), *session.labels(test=True).values()]
        counts = Counter(name for own in labels for name in own)
        return {
            "checklist": task.allows(task.classes),  # several names can be ticked, and are then saved together
            "names": [{"name": name, "count": counts[name]} for name in task.classes],
            "labelled": len(labels),
            "scans": len(session.pool) - len(session.pool.unreadable),
            "ready": int(session.features.ready.sum()),
            "table": _text(str(session.table.path)),
            "progress": asdict(session.progress),
            "fault": _text(background.fault),
            "training": background.training,
            "trainingFault": _text(background.training_fault),
            "run": background.run and _text(str(background.run.path.absolute())),
        }

    def _picture(self, request: Request) -> Response:
        pixels = read_image(self._session.pool.image(self._scan_in(request)))
        # Lossless, and with no compression to wait for.
        content = cv2.imencode(".bmp", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()
        return Response(content, media_type="image/bmp")

    def _report(self, request: Request) -> Response:
        if not self._background.run:
            raise HTTPException(404, "No model has been trained in this session.")
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return FileResponse(self._background.run.path / "report.html", headers=headers)

    def _scan_in(self, request: Request) -> int:
        return self._checked(request.path_params["scan"])

    def _checked(self, scan: int) -> int:
        if not 0 <= scan < len(self._session.pool):
            raise HTTPException(404, "There is no such scan.")
        return scan
