"""The viewer and a Document as one page that needs no network."""

from __future__ import annotations

import base64
import hashlib
import html
import re

from ..schema.codec.archive import to_json
from ..schema.codec.encode import encode
from ..schema.contents import Contents
from ..schema.masking import masked
from .bundle import bundle
from .options import ViewOptions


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
