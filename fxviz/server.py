"""Adds two routes to the Jupyter server: to a file's Document, and to a source line's file.

They serve only what the server's contents manager serves. A file on disk is read where it lies, as
it may hold gigabytes of weights that are never needed. Any other is copied from the manager.
"""

from __future__ import annotations

import asyncio
import os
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


class _ContentsHandler(APIHandler):
    auth_resource = "contents"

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
        if not path.is_relative_to(root):
            raise _refused_link(name, "out of the server's root")
        if not path.is_file():
            raise _missing(name)
        if not manager.allow_hidden and is_hidden(str(path), str(root)):
            raise _refused_link(name, "to a hidden file")
        # A subclass may serve something other than the file of that name.
        modified = entry.get("last_modified")
        same = isinstance(modified, datetime) and abs(modified.timestamp() - stat.st_mtime) < 1e-3
        return path if same and entry.get("size") == stat.st_size else None


class SourceHandler(_ContentsHandler):
    """Answers with the server's name for the `file` of a source line. It reads no file."""

    @web.authenticated
    @authorized
    async def get(self) -> None:
        file, root = self.get_query_argument("file"), self.contents_manager.root_dir
        # Anyone may have written the path, so it is judged as text before the disk is asked.
        start = os.path.expanduser("~") + file[1:] if file[:2] in ("~/", "~\\") else file
        folder = self.get_query_argument("folder", "")
        path = PurePath(os.path.normpath(os.path.join(root, folder, start)))
        roots = [each for each in (root, os.path.realpath(root)) if path.is_relative_to(each)]
        if not roots:
            reason = "is outside the server's root. To open it, start Jupyter in a folder above it."
            raise web.HTTPError(404, f"{file} {reason}")
        name = path.relative_to(roots[0]).as_posix()
        self._on_disk(name, await self._look_up(name))
        await self.finish({"path": name})


class DocumentHandler(_ContentsHandler):
    """Answers with the Document of `path`, or with its comparison to the file `before`."""

    @web.authenticated
    @authorized
    async def get(self) -> None:
        names = [*self.get_query_arguments("before")[:1], self.get_query_argument("path")]
        with tempfile.TemporaryDirectory() as folder:
            paths = [await self._local_file(name.strip("/"), folder) for name in names]
            data = await asyncio.to_thread(_convert, paths, folder)
        self.set_header("Cache-Control", "no-store")
        await self.finish(data, set_content_type="application/octet-stream")

    async def _local_file(self, name: str, folder: str) -> Path:
        """Return the file where it lies, or else a copy of it under `folder`."""
        entry = await self._look_up(name)
        if path := self._on_disk(name, entry):
            return path
        copy = Path(tempfile.mkdtemp(dir=folder), PurePath(name).name)
        await asyncio.to_thread(_write_copy, copy, await self._fetch(name, entry))
        return copy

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


def _refused_link(name: str, where: str) -> web.HTTPError:
    return web.HTTPError(
        404,
        f"{name!r} is reached through a symbolic link that leads {where}, so fxviz does not read "
        "it. Put a copy in the link's place, or open it from a notebook.",
    )


def _write_copy(copy: Path, entry: dict[str, Any]) -> None:
    content = entry["content"]
    # A manager may answer with text, whatever format it was asked for.
    copy.write_bytes(b64decode(content) if entry["format"] == "base64" else content.encode())


def _convert(paths: list[Path], folder: str) -> bytes:
    """Make a `.fxviz` file of one file, or of two compared. Parsing here would hold the GIL."""
    verb = "show" if len(paths) == 1 else "diff"
    command = [sys.executable, "-m", "fxviz", verb, *map(str, paths), "--output", "out.fxviz"]
    try:
        # Python would import modules from the user's folder, were that the working one.
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        names = " and ".join(path.name for path in paths)
        raise web.HTTPError(504, f"{names} took too long to read.") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["Reading failed."]
        message = lines[-1].removeprefix("fxviz: ")
        for path in paths:
            message = message.replace(str(path), path.name)
        raise web.HTTPError(400, message)
    return Path(folder, "out.fxviz").read_bytes()


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    base = url_path_join(server.web_app.settings["base_url"], "fxviz")
    routes = [(f"{base}/document", DocumentHandler), (f"{base}/source", SourceHandler)]
    server.web_app.add_handlers(".*$", routes)
