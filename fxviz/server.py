"""The Jupyter server's route: the path of a file in, its Document out."""

from __future__ import annotations

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from jupyter_core.paths import is_hidden
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web

_MOST_SECONDS = 600


class DocumentHandler(APIHandler):
    auth_resource = "contents"

    @web.authenticated
    @authorized
    async def get(self) -> None:
        path = self._inside_root(self.get_query_argument("path"))
        data = await asyncio.to_thread(_convert, path)
        self.set_header("Cache-Control", "no-store")
        await self.finish(data, set_content_type="application/octet-stream")

    def _inside_root(self, name: str) -> Path:
        """What may not be read is reported as missing, as Jupyter's own routes do."""
        root = Path(self.contents_manager.root_dir).resolve()
        try:
            given = root / name.strip("/")
            path = given.resolve()
            readable = path.is_relative_to(root) and ".." not in given.parts and path.is_file()
            if readable and not self.contents_manager.allow_hidden:
                readable = not any(is_hidden(str(each), str(root)) for each in (given, path))
        except (OSError, ValueError, RuntimeError):
            readable = False
        if not readable:
            raise web.HTTPError(404, f"There is no file {name!r} under the server's root.")
        return path


def _convert(path: Path) -> bytes:
    """In a process of its own, since a thread that parses would hold the server's GIL."""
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
