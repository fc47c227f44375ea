"""The viewer and a Document as one page that needs no network."""

from __future__ import annotations

import base64
import hashlib
import html
import re

from ..schema.codec.archive import to_json
from ..schema.codec.encode import encode
from ..schema.contents import Contents
from ..schema.privacy import without_home
from .bundle import bundle
from .options import ViewOptions


def to_html(contents: Contents, options: ViewOptions) -> bytes:
    options, archive, script = options.opening(contents), encode(contents), bundle("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    chunks = (
        f'<script type="text/plain" id="chunk-{key}">{base64.b64encode(chunk).decode()}</script>'
        for key, chunk in archive.chunks.items()
    )
    fields = {
        "allowed": f"'sha256-{digest}'",
        "title": html.escape(without_home(options.stage.encode(errors="replace")).decode()),
        "manifest": _embed(archive.manifest),
        "options": _embed(options),
        "chunks": "\n".join(chunks),
        "script": script,
    }
    return re.sub(r"\{(\w+)\}", lambda field: fields[field[1]], bundle("page.html")).encode()


def _embed(record: object) -> str:
    # With no "<", nothing in it can end its script element or open a comment.
    return without_home(to_json(record)).decode().replace("<", "\\u003c")
