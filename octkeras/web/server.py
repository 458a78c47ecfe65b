"""A server for one user on this machine. Every address starts with a secret, which only the printed link has."""

import mimetypes
import secrets
import socket
import threading
import webbrowser
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..support.console import say
from ..support.errors import UserError

STATIC = Path(__file__).parent / "static"
_LOOPBACK = "127.0.0.1"
_POLICY = "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; frame-ancestors 'none'"
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}  # Windows's registry may say otherwise
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # so that no scan stays in the browser's cache
}


def application(page: str, routes: Sequence[BaseRoute], token: str, largest_request: int) -> Starlette:
    """The ASGI application of the static file `page` and its `routes`, all under `/token/`."""
    for suffix, kind in _TYPES.items():
        mimetypes.add_type(kind, suffix)
    own = [Route("/", lambda _: FileResponse(STATIC / page)), Mount("/static", StaticFiles(directory=STATIC)), *routes]
    return Starlette(
        routes=[Mount(f"/{token}", routes=own)],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"]),
            Middleware(_Guard, token, largest_request),
        ],
        exception_handlers={UserError: _refusal, OSError: _refusal},
    )


def run_server(
    page: str, routes: Sequence[BaseRoute], largest_request: int, listener: socket.socket, browser: bool
) -> None:
    """Serve a static `page` and its `routes` on `listener` until Ctrl+C, having printed the address."""
    token = secrets.token_urlsafe(24)
    address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"
    app = application(page, routes, token, largest_request)
    config = uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
    print(address, flush=True)
    say("Open that address in a browser on this computer. Ctrl+C stops the server.")
    if browser:
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()  # it may wait for the browser
    server = uvicorn.Server(config)
    with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop already
        serving = thread.submit(server.run, [listener])
        try:
            while not serving.done():
                sleep(0.2)  # unlike waiting for the thread, this hears Ctrl+C on Windows too
        except KeyboardInterrupt:
            server.should_exit = True
        serving.result()


def listen(port: int | None) -> socket.socket:
    """A socket that listens on loopback only: at `port`, or without one at any that is free."""
    try:
        listener = socket.create_server((_LOOPBACK, port or 0))
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on port {port}: {error}. Give another --port, or leave it out.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else each small reply waits 40 ms
    return listener


def _refusal(request: Request, error: Exception) -> Response:
    return JSONResponse({"error": str(error)}, 400)


class _Guard:
    """Refuses a request without the token, or past the size limit, before its body is read."""

    def __init__(self, app: ASGIApp, token: str, largest_request: int) -> None:
        self._app, self._token, self._largest = app, token.encode(), largest_request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._objection(scope) or self._app)(scope, receive, send_with_headers)

    def _objection(self, scope: Scope) -> Response | None:
        headers, given = Headers(scope=scope), scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(), self._token):
            return PlainTextResponse("Open the whole address that octkeras printed. It is new at each start.", 403)
        if "transfer-encoding" in headers:
            return JSONResponse({"error": "A request must state its length."}, 411)
        if int(headers.get("content-length", 0)) > self._largest:
            return JSONResponse({"error": f"That is over the limit of {self._largest:,} bytes. Send less."}, 413)
        return None
