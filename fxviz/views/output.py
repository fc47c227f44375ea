"""Builds a viewer's cell output, which is saved with the notebook and shown with no kernel.

Each host picks the richest form that it knows. Our JupyterLab extension draws the archive,
nbconvert copies the HTML, and a host that runs nothing has a picture and a few lines of text.
"""

from __future__ import annotations

import base64
import html
from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec

from ..format.archive import Archive, to_json
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.masking import masked
from ..report import listed
from .files import bundle, draw
from .messages import CellOutput, WidgetOutput
from .options import ViewOptions

Paths = set[tuple[str, ...]]

_MIME = "application/vnd.fxviz+json"
_CALLBACKS_MIME = "application/vnd.fxviz.callbacks+json"
_WIDGET_MIME = "application/vnd.jupyter.widget-view+json"

# A trace's compiles are read for the notebook up to this many nodes. The cell waits meanwhile.
MOST_NODES = 20_000
# A picture that takes longer than this is left out, so that it never holds up a cell.
_PICTURE_SECONDS = 0.3
_UNATTENDED_PICTURE_SECONDS = 20


def paths_that_fit(contents: Contents, opened: Paths) -> Paths:
    """Choose the compiles to send: the opened ones, and then others in order up to `MOST_NODES`."""
    by_path = defaultdict(list)
    for graph in contents.graphs:
        by_path[graph.path].append(graph)
    paths, count = set(opened), 0
    for path in sorted(by_path, key=lambda path: path not in opened):
        for graph in by_path[path]:
            count += len(graph.by_id)
            if count > MOST_NODES:
                return paths
        paths.add(path)
    return paths


def left_out(contents: Contents, paths: Paths) -> str:
    """Say which compiles are not among `paths`, if there are any."""
    every = dict.fromkeys(graph.path for graph in contents.graphs)
    missing = [" ".join(path) for path in every if path not in paths]
    if not missing:
        return ""
    return (
        f"A notebook keeps {MOST_NODES:,} nodes of a trace, so this one leaves out "
        f"{len(missing):,} of {len(every):,} compiles: {listed(missing, 5)}. Open one while the "
        "kernel runs to keep it too, or write them all with save()."
    )


def viewer_output(
    id: str, contents: Contents, archive: Archive, view: ViewOptions, note: str, unattended: bool
) -> dict[str, Any]:
    """Build the output by MIME type.

    HTML holds the whole viewer, so only unattended runs get it.
    """
    encoded = base64.b64encode(archive.to_bytes()).decode()
    record = CellOutput(id, msgspec.to_builtins(view), encoded, note)
    changes = [str(change) for change in contents.changes[:5] if change.linked]
    text = "\n".join(filter(None, [repr(contents), *changes, note]))
    data: dict[str, Any] = {
        _MIME: msgspec.to_builtins(record),
        _WIDGET_MIME: _widget_view(id),
        "text/plain": masked(text.encode(errors="replace")).decode(),
    }
    with suppress(FxvizError):
        seconds = _UNATTENDED_PICTURE_SECONDS if unattended else _PICTURE_SECONDS
        data["image/svg+xml"] = draw(archive, view, (800, 600), 900, seconds)
    if unattended:
        data["text/html"] = _embedded(record, data.get("image/svg+xml"), data["text/plain"])
    return data


def callback_output(id: str, output_id: str) -> dict[str, Any]:
    """Build the output that callbacks print to. The page adds to it what they printed."""
    record = msgspec.to_builtins(WidgetOutput(id, output_id))
    return {_CALLBACKS_MIME: record, _WIDGET_MIME: _widget_view(output_id), "text/plain": ""}


def _widget_view(id: str) -> dict[str, Any]:
    return {"version_major": 2, "version_minor": 1, "model_id": id}


def _embedded(record: CellOutput, svg: str | None, text: str) -> str:
    """Make HTML with a still picture or text, which a script replaces with the live viewer."""
    still = f"<pre>{html.escape(text)}</pre>"
    if svg:
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        still = f'<img alt="{html.escape(text)}" src="{source}"><p>{html.escape(record.note)}</p>'
    stored = html.escape(to_json(record).decode())
    return (
        f'<div data-fxviz-output="{stored}">{still}</div><script>{bundle("embedded.js")}</script>'
    )
