"""`octkeras weights OWNER/MODEL`, against a local stand-in for the hub whose repository is gated."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import command

TOKEN = "hf_ofthetest"
FILES = {"model.safetensors": b"tensors", "config.json": b"{}", "old.pth": b"pickle"}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(self.path.removeprefix("/lab/eyes/resolve/main/"), b"")
        status, headers = 200, {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": "0" * 40}
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            status, headers, content = 401, {"X-Error-Code": "GatedRepo"}, b""
        elif not content:
            status, headers = 404, {"X-Error-Code": "EntryNotFound"}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def fetch(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        env |= {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hf" / "hub")}
        yield lambda *names, token: command("weights", *names, "--out", tmp_path / "out", env=env | {"HF_TOKEN": token})
        server.shutdown()


def test_a_gated_repository_is_fetched_with_the_users_token(fetch, tmp_path):
    done = fetch("lab/eyes", "lab/eyes/old.pth", token=TOKEN)
    assert done.returncode == 0, done.stderr
    stored = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert stored == {"eyes.safetensors": b"tensors", "eyes.json": b"{}", "old.pth": b"pickle"}
    assert TOKEN not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "token", "advice"),
    [("lab/eyes", "", "is gated. Ask for access"), ("lab/eyes/new.pth", TOKEN, "has no file 'new.pth'")],
)
def test_what_cannot_be_fetched_is_refused_with_the_fix(fetch, name, token, advice, tmp_path):
    done = fetch(name, token=token)
    assert done.returncode == 2 and advice in done.stderr
    assert not (tmp_path / "out").exists()
