"""An SVG from the viewer's own layout and painter, run in QuickJS."""

from __future__ import annotations

import json
import zlib

from ..format.archive import Archive, to_json
from ..format.encode import encode
from ..model.contents import Contents
from ..model.errors import FxvizError, one_line
from .html import bundle
from .options import ViewOptions

_START = """
draw(JSON.parse(job), chunk).then((text) => { svg = text; }, (error) => { failure = `${error}`; });
var svg, failure;
"""


def to_svg(contents: Contents, options: ViewOptions, source: bool = True) -> bytes:
    options = options.opening(contents)
    # The other pane of a viewer's split may be from any compile that has been opened.
    opened = (graph.path for graph in contents.graphs if graph.loaded and options.fragment)
    archive = encode(contents, {contents.find_graph(options.stage).path, *opened}, source=source)
    return draw(archive, archive.chunks.shared(options), room=(1000, 1100)).encode()


def draw(
    archive: Archive,
    options: ViewOptions,
    room: tuple[int, int],
    limit: int | None = None,
    seconds: float | None = None,
) -> str:
    """`room` is what the first view is to fill. Past `seconds`, it gives up."""
    import quickjs

    engine = quickjs.Context()
    engine.set_max_stack_size(2**22)
    job = {"manifest": archive.manifest, "options": options, "room": room, "limit": limit}
    engine.set("job", to_json(job).decode())
    # The engine cannot call Python while it has a time limit, so it gets its chunks first.
    engine.eval("var chunks = new Map(), chunk = (key) => chunks.get(key);")
    keep = engine.eval("(key, text) => { chunks.set(key, text); }")
    # Only a search reads the nodes' details, which are most of the text.
    details = {g.details for g in archive.manifest.graphs if "search" not in options.fragment}
    for key in archive.chunks.keys() - details:
        keep(key, zlib.decompress(archive.chunks[key]).decode())
    try:
        engine.eval(bundle("headless.js"))
        if seconds:
            engine.set_time_limit(seconds)
        engine.eval(_START)
        while engine.execute_pending_job():
            pass
    except quickjs.JSException as error:
        raise FxvizError(f"The SVG could not be drawn: {one_line(error)}") from error
    # The binding cannot return a string that was built by concatenation, but `json` can.
    svg, failure = json.loads(engine.eval("[svg, failure]").json())
    if not isinstance(svg, str):
        raise FxvizError(f"The SVG could not be drawn: {failure}. Save a page instead.")
    return svg
