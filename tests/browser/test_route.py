"""The server's route, with contents managers that keep their files in memory."""

import json
import urllib.error
import urllib.request

import networkx
import pytest
from driving import Viewer, jupyter

import fxviz
from fxviz.format.decode import decode

pytestmark = pytest.mark.slow
MANAGERS = """
import base64, datetime, pathlib
from jupyter_server.services.contents.checkpoints import Checkpoints
from jupyter_server.services.contents.filemanager import FileContentsManager
from jupyter_server.services.contents.manager import ContentsManager
from tornado.web import HTTPError

DATA = pathlib.Path("../kept.fxviz").read_bytes()
FILES = {"kept.fxviz": DATA, "both.fxviz": DATA, ".hidden.fxviz": DATA, "empty.pt2": b""}
THEN = datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)

class NoCheckpoints(Checkpoints):
    def list_checkpoints(self, path): return []

class Memory(ContentsManager):
    def _checkpoints_class_default(self): return NoCheckpoints
    def is_hidden(self, path): return path.strip("/").startswith(".")
    def dir_exists(self, path): return not path.strip("/")
    def file_exists(self, path=""): return path.strip("/") in FILES

    def get(self, path, content=True, type=None, format=None, require_hash=False):
        path = path.strip("/")
        entry = dict(name=path, path=path, created=THEN, last_modified=THEN, writable=False)
        entry |= dict(mimetype=None, content=None, format=None, hash="", hash_algorithm="")
        if not path:
            listed = dict(content=[self.get(name, False) for name in FILES], format="json")
            return entry | dict(type="directory") | (listed if content else {})
        if path not in FILES:
            raise HTTPError(404, f"No such file: {path}")
        whole = dict(content=base64.b64encode(FILES[path]).decode(), format="base64")
        return entry | dict(type="file", size=len(FILES[path])) | (whole if content else {})

class Subclass(Memory, FileContentsManager):
    pass
"""


@pytest.fixture(scope="module", params=["Memory", "Subclass"])
def server(request, tmp_path_factory):
    outer = tmp_path_factory.mktemp("route")
    (root := outer / "root").mkdir()
    fxviz.load(networkx.DiGraph([("in", "memory")])).save(outer / "kept.fxviz")
    for name in ("both.fxviz", "disk.fxviz"):
        fxviz.load(networkx.DiGraph([("on", "disk")])).save(root / name)
    (root / "managers.py").write_text(MANAGERS)
    with jupyter(root, f"--ServerApp.contents_manager_class=managers.{request.param}") as running:
        yield running


def get(server, route):
    url, token = server
    request = urllib.request.Request(url + route, headers={"Authorization": f"token {token}"})
    try:
        return 200, urllib.request.urlopen(request).read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def test_what_the_manager_does_not_serve_is_missing(server):
    for name in ("disk.fxviz", ".hidden.fxviz"):
        assert get(server, f"api/contents/{name}")[0] == 404
    for name in ("disk.fxviz", ".hidden.fxviz", "../kept.fxviz", ""):
        assert get(server, f"fxviz/document?path={name}")[0] == 404


def test_a_file_is_read_through_the_manager(server):
    _, data = get(server, "fxviz/document?path=both.fxviz")
    assert list(decode(data, "").graphs[0].by_id) == ["in", "memory"]
    status, body = get(server, "fxviz/document?path=empty.pt2")
    assert status == 400 and json.loads(body)["message"].startswith("empty.pt2 is empty")


@pytest.mark.parametrize("server", ["Memory"], indirect=True)
def test_it_opens_in_a_tab(server, browser):
    with browser.new_page() as page:
        page.goto(f"{server[0]}lab/tree/kept.fxviz?token={server[1]}")
        assert "memory" in Viewer(page).names("op")
