"""The viewer and a Document as one page that needs no network."""

from __future__ import annotations

import base64
import hashlib
import html
import re
from pathlib import Path

from ..format.archive import to_json
from ..format.encode import encode
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.masking import masked
from .options import ViewOptions

_FOLDER = Path(__file__).parent.parent / "static"


def bundle(name: str) -> str:
    try:
        return (_FOLDER / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise FxvizError(
            "The viewer has not been built. In a checkout of fxviz, run `make setup`."
        ) from None


def to_html(contents: Contents, options: ViewOptions, source: bool = True) -> bytes:
    archive, script = encode(contents, source=source), bundle("page.js")
    options = archive.chunks.shared(options.opening(contents))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    chunks = (
        f'<script type="text/plain" id="chunk-{key}">{base64.b64encode(chunk).decode()}</script>'
        for key, chunk in archive.chunks.items()
    )
    fields = {
        "allowed": f"'sha256-{digest}'",
        "title": html.escape(masked(options.stage.encode(errors="replace")).decode()),
        "manifest": _embed(archive.manifest),
        "options": _embed(options),
        "chunks": "\n".join(chunks),
        "script": script,
    }
    return re.sub(r"\{(\w+)\}", lambda field: fields[field[1]], bundle("page.html")).encode()


def _embed(record: object) -> str:
    # With no "<", nothing in it can end its script element or open a comment.
    return to_json(record).decode().replace("<", "\\u003c")
