"""Adds the Jupyter server route that takes a file's path and returns its Document.

It serves only what the server's contents manager serves. A file on disk is read where it lies, as
it may hold gigabytes of weights that are never needed. Any other is copied from the manager.
"""

from __future__ import annotations

import asyncio
import subprocess
import sys
import tempfile
from base64 import b64decode
from datetime import datetime
from pathlib import Path, PurePath
from typing import Any

from jupyter_core.paths import is_hidden
from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.services.contents.filemanager import FileContentsManager
from jupyter_server.utils import url_path_join
from tornado import web

from .model.errors import FxvizError, check_limit

_MOST_SECONDS = 600


class DocumentHandler(APIHandler):
    auth_resource = "contents"

    @web.authenticated
    @authorized
    async def get(self) -> None:
        name = self.get_query_argument("path").strip("/")
        entry = await self._look_up(name)
        if path := self._on_disk(name, entry):
            data = await asyncio.to_thread(_convert, path)
        else:
            data = await asyncio.to_thread(_convert_copy, name, await self._fetch(name, entry))
        self.set_header("Cache-Control", "no-store")
        await self.finish(data, set_content_type="application/octet-stream")

    async def _look_up(self, name: str) -> dict[str, Any]:
        """Return the contents manager's entry.

        As in Jupyter, a forbidden file is called missing.
        """
        manager = self.contents_manager
        try:
            if ".." in PurePath(name).parts:
                raise _missing(name)
            if not manager.allow_hidden and await ensure_async(manager.is_hidden(name)):
                raise _missing(name)
            entry: dict[str, Any] = await ensure_async(manager.get(name, content=False))
        except (OSError, ValueError):
            raise _missing(name) from None
        if entry["type"] == "directory":
            raise _missing(name)
        return entry

    def _on_disk(self, name: str, entry: dict[str, Any]) -> Path | None:
        """Return the local file that the manager serves under this name, if there is one."""
        manager = self.contents_manager
        # Every manager has a `root_dir`, but only this kind means a folder by it.
        if not isinstance(manager, FileContentsManager):
            return None
        root = Path(manager.root_dir).resolve()
        try:
            given = Path(manager._get_os_path(name))
            stat, path = given.lstat(), given.resolve()
        except (OSError, RuntimeError):
            return None
        readable = path.is_relative_to(root) and path.is_file()
        if not readable or (not manager.allow_hidden and is_hidden(str(path), str(root))):
            raise _missing(name)
        # A subclass may serve something other than the file of that name.
        modified = entry.get("last_modified")
        same = isinstance(modified, datetime) and abs(modified.timestamp() - stat.st_mtime) < 1e-3
        return path if same and entry.get("size") == stat.st_size else None

    async def _fetch(self, name: str, entry: dict[str, Any]) -> dict[str, Any]:
        """Fetch the entry with its content, after checking its size, since it is held in memory."""
        try:
            check_limit("BYTES", entry.get("size") or 0, f"{name} has")
        except FxvizError as error:
            raise web.HTTPError(400, str(error)) from None
        whole = self.contents_manager.get(name, content=True, type="file", format="base64")
        return dict(await ensure_async(whole))


def _missing(name: str) -> web.HTTPError:
    return web.HTTPError(404, f"There is no file {name!r} under the server's root.")


def _convert_copy(name: str, entry: dict[str, Any]) -> bytes:
    content = entry["content"]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, PurePath(name).name)
        # A manager may answer with text, whatever format it was asked for.
        copy.write_bytes(b64decode(content) if entry["format"] == "base64" else content.encode())
        return _convert(copy)


def _convert(path: Path) -> bytes:
    """Convert a file to `.fxviz` in a subprocess, since parsing would hold the GIL."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fxviz", "show", str(path), "--output", "out.fxviz"]
        try:
            # Python would import modules from the user's folder, were that the working one.
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_MOST_SECONDS)
        except subprocess.TimeoutExpired:
            raise web.HTTPError(504, f"{path.name} took too long to read.") from None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or ["Reading failed."]
            message = lines[-1].removeprefix("fxviz: ").replace(str(path), path.name)
            raise web.HTTPError(400, message)
        return Path(folder, "out.fxviz").read_bytes()


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    route = url_path_join(server.web_app.settings["base_url"], "fxviz", "document")
    server.web_app.add_handlers(".*$", [(route, DocumentHandler)])
