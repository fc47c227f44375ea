"""A viewer's files, and the one local server that every viewer's page comes from."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Site:
    name: str
    probes: tuple[str, ...]
    """Scripts in `probes/`, which run before the page's own and report its figures."""
    files: tuple[tuple[str, Path], ...]
    """Paths of the server, each with the file that answers it."""
    folder: Path | None = None
    """Answers all other paths."""
    address: str = "/"


@contextlib.contextmanager
def serve(site: Site) -> Iterator[str]:
    """Yields the origin. Asked to act as a proxy, the server refuses."""
    files = dict(site.files)

    class Handler(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def __init__(self, *arguments: Any) -> None:
            with contextlib.suppress(ConnectionError):
                super().__init__(*arguments, directory=site.folder)

        def send_head(self) -> Any:
            if self.path.startswith("/") and (site.folder or self.path.partition("?")[0] in files):
                return super().send_head()
            return self.send_error(HTTPStatus.NOT_FOUND)

        def translate_path(self, path: str) -> str:
            return str(files.get(path.partition("?")[0]) or super().translate_path(path))

        def log_message(self, *arguments: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
