"""The viewer and a Document as one page that needs no network."""

from __future__ import annotations

import base64
import hashlib
import html

from msgspec.structs import replace

from ..schema.archive import to_json
from ..schema.contents import Contents
from ..schema.encode import encode
from .bundle import bundle
from .options import ViewOptions, opening_graph

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title}</title>
</head>
<body style="margin:0">
<div id="fxviz" data-fxviz-state="loading" style="position:fixed;inset:0"></div>
<noscript>This page draws a graph with JavaScript, which is turned off.</noscript>
<script type="application/json" id="fxviz-manifest">{manifest}</script>
<script type="application/json" id="fxviz-options">{options}</script>
{chunks}
<script>{script}</script>
</body>
</html>
"""


def to_html(contents: Contents, options: ViewOptions) -> bytes:
    options = replace(options, stage=options.stage or opening_graph(contents).name)
    archive, script = encode(contents), bundle("page")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data: blob:; worker-src blob:; base-uri 'none'; form-action 'none'"
    )
    chunks = (
        f'<script type="text/plain" id="chunk-{key}">{base64.b64encode(chunk).decode()}</script>'
        for key, chunk in archive.chunks.items()
    )
    page = _PAGE.format(
        policy=policy,
        title=html.escape(f"{options.stage} · fxviz"),
        manifest=_embed(archive.manifest),
        options=_embed(options),
        script=script,
        chunks="\n".join(chunks),
    )
    return page.encode(errors="replace")


def _embed(record: object) -> str:
    # With no "<", nothing in it can end its script element or open a comment.
    return to_json(record).decode().replace("<", "\\u003c")
