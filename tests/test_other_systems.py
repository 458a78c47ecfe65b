"""Windows and macOS, each fault by something that stands in for it."""

import http.client
import mimetypes
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import uvicorn
from reader_files import tree
from starlette.responses import JSONResponse
from starlette.routing import Route

import octkeras
from octkeras.cli.main import main
from octkeras.models.weight_files import pytorch_refusal
from octkeras.support import files
from octkeras.support.shell import with_wildcards_expanded
from octkeras.web import server
from octkeras.web.uploads import store_uploads


@contextmanager
def serving(*routes):
    """Yields a function from a request to its response."""
    app = server.application("serve.html", routes, "token", 10**9)
    running, listener = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off")), server.listen(None)
    thread = threading.Thread(target=running.run, args=[[listener]])
    thread.start()

    def ask(method, path, *body_and_headers):
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        connection.request(method, f"/token/{path}", *body_and_headers)
        return connection.getresponse()

    try:
        yield ask
    finally:
        running.should_exit = True
        thread.join()


@pytest.mark.parametrize("refusals", [3, 100])
def test_a_rename_waits_for_a_virus_scanner_but_not_for_ever(tmp_path, monkeypatch, refusals):
    real, tries = Path.replace, iter(range(1000))

    def held(source, target):
        if next(tries) < refusals:
            raise PermissionError(13, "Access is denied", str(source))
        return real(source, target)

    files.write(tmp_path / "labels.csv", "old")
    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(files, "sleep", lambda _: None)
    if refusals > 10:
        with pytest.raises(PermissionError, match=r"labels\.csv"):
            files.write(tmp_path / "labels.csv", "new")
    else:
        files.write(tmp_path / "labels.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old" if refusals > 10 else "new"]


def test_scripts_are_served_as_scripts_whatever_the_registry_says():
    mimetypes.add_type("text/plain", ".js")
    with serving() as ask:
        assert ask("GET", "static/serve.js").getheader("content-type").startswith("text/javascript")


def test_wildcards_that_the_shell_left_are_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "eye [1]/b.png", "eye [1]/a.png", "eye [1]/c.tif"))
    others = ["none/*.png", "--set", "a=[1, 2]", "?"]
    assert with_wildcards_expanded(["eye [1]/?.tif", *others]) == ["eye [1]/c.tif", *others]
    given = []
    monkeypatch.setattr(octkeras, "compare", lambda *runs, **_: given.extend(runs), raising=False)
    monkeypatch.setattr(sys, "argv", ["octkeras", "compare", "eye [1]/*.png"])
    with pytest.raises(SystemExit):
        main()
    assert given == [Path("eye [1]/a.png"), Path("eye [1]/b.png")]


def test_a_command_to_paste_has_the_quotes_of_cmd(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert str(pytorch_refusal(Path("R&D models/a b.pth"))).endswith(' "R&D models/a b.pth" "a b.safetensors"')


def test_large_uploads_are_not_all_kept_open(tmp_path, monkeypatch):
    open_files, mkdir = [], Path.mkdir
    monkeypatch.setattr(Path, "mkdir", lambda *a, **k: open_files.append(psutil.Process().num_fds()) or mkdir(*a, **k))

    async def upload(request):
        await store_uploads(request, tmp_path, most=30)
        return JSONResponse({})

    def form(names, content):
        head = '--x\r\nContent-Disposition: form-data; name="files"; filename="{}"\r\n\r\n'
        body = b"".join(head.format(name).encode() + content + b"\r\n" for name in names) + b"--x--\r\n"
        return body, {"Content-Type": "multipart/form-data; boundary=x"}

    content = bytes(range(256)) * 4200
    with serving(Route("/upload", upload, methods=["POST"])) as ask:
        assert ask("POST", "upload", *form((f"Müller/{n}.tif" for n in range(30)), content)).status == 200
        assert max(open_files) - min(open_files) < 5
        assert [path.read_bytes() == content for path in (tmp_path / "Müller").iterdir()] == [True] * 30
        assert b"limit of 30 files" in ask("POST", "upload", *form(range(40), b"")).read()
        assert ask("POST", "upload", b"no form").status == 400
