"""Saves a Document as a page, an SVG, Graphviz DOT or a `.fxviz` file, by the path's suffix."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..files import AnyPath, check_writable, real_path, write
from ..format.archive import Archive, to_json
from ..format.decode import decode
from ..format.encode import encode
from ..model.contents import Contents
from ..model.errors import FxvizError, one_line
from ..model.graph import Graph
from ..model.masking import masked
from ..model.privacy import LEFT_OUT, public_part, without_controls
from .options import ViewOptions

_STATIC = Path(__file__).parent.parent / "static"
_DRAW_SCRIPT = """
draw(JSON.parse(job), chunk).then((text) => { svg = text; }, (error) => { failure = `${error}`; });
var svg, failure;
"""
_DOT_FILLS = {"delegated": "#d9efef", "fallback": "#fbe6d4", "partial": "#f6eccb"}


def save(
    contents: Contents,
    path: AnyPath,
    options: ViewOptions,
    source: bool = True,
    inputs: Iterable[AnyPath] = (),
) -> None:
    """Write a file, but never over one of `inputs` or a file that the graphs were read from."""
    target = _target(path)
    data = _WRITERS[target.suffix.lower()](contents, options, source)
    read = {each for graph in contents.graphs for each in graph.read_from}
    if source and _keeps_all_of(target, contents):
        read.discard(real_path(target))
    write({path: data}, [*inputs, *read])


def _keeps_all_of(target: Path, contents: Contents) -> bool:
    """Return whether `target` is the graphs' own `.fxviz` file, and rewriting it loses nothing."""
    is_archive = target.suffix.lower() == ".fxviz" and target.exists()
    if not is_archive or any(real_path(target) not in g.read_from for g in contents.graphs):
        return False
    try:
        old = decode(target.read_bytes(), target.name)
    except (OSError, FxvizError):
        return False
    names = [[graph.name for graph in each.graphs] for each in (old, contents)]
    return names[0] == names[1] and old.outline == contents.outline


def writable(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> Path:
    """Check now that `save` could write to a path, and return it as an absolute path."""
    target = _target(path).absolute()
    check_writable(path, inputs)
    return target


def _target(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise FxvizError(f"save() needs a path, such as 'graph.html', not a {type(path).__name__}.")
    target = Path(os.path.expanduser(path))
    if target.suffix.lower() not in _WRITERS:
        raise FxvizError(
            f"{path} does not end in a suffix that fxviz writes. Use {', '.join(_WRITERS)}."
        )
    return target


def bundle(name: str) -> str:
    try:
        return (_STATIC / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise FxvizError(
            "The viewer has not been built. In a checkout of fxviz, run `make setup`."
        ) from None


def to_html(contents: Contents, options: ViewOptions, source: bool = True) -> bytes:
    """Put the viewer and the Document in one page that needs no network."""
    archive, script = encode(contents, source=source), bundle("page.js")
    options = archive.chunks.shared(options.opening(contents))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    chunks = (
        f'<script type="text/plain" id="chunk-{key}">{base64.b64encode(chunk).decode()}</script>'
        for key, chunk in archive.chunks.items()
    )
    # A file's name is private, and the mark for what is left out makes no title.
    title = "" if LEFT_OUT in archive.manifest.title else archive.manifest.title
    if not title or len(contents.graphs) > 1:
        title = " · ".join(filter(None, (title, options.stage)))
    fields = {
        "allowed": f"'sha256-{digest}'",
        "title": html.escape(masked(title.encode(errors="replace")).decode()),
        "manifest": _embed(archive.manifest),
        "options": _embed(options),
        "chunks": "\n".join(chunks),
        "script": script,
    }
    return re.sub(r"\{(\w+)\}", lambda field: fields[field[1]], bundle("page.html")).encode()


def _embed(record: object) -> str:
    # With no "<", nothing in it can end its script element or open a comment.
    return to_json(record).decode().replace("<", "\\u003c")


def to_svg(contents: Contents, options: ViewOptions, source: bool = True) -> bytes:
    """Draw an SVG by running the viewer's own layout and painter in QuickJS."""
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
    """Draw an archive to fill a width and height of `room`, and give up after `seconds`."""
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
        engine.eval(_DRAW_SCRIPT)
        while engine.execute_pending_job():
            pass
    except quickjs.JSException as error:
        raise FxvizError(f"The SVG could not be drawn: {one_line(error)}") from error
    # The binding cannot return a string that was built by concatenation, but `json` can.
    svg, failure = json.loads(engine.eval("[svg, failure]").json())
    if not isinstance(svg, str):
        raise FxvizError(f"The SVG could not be drawn: {failure}. Save a page instead.")
    return svg


def to_dot(contents: Contents, options: ViewOptions, source: bool = True) -> bytes:
    """Write one graph as Graphviz DOT, with a cluster for each subgraph."""
    graph = contents.find_graph(options.opening(contents).stage)
    style = 'node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica];'
    lines = [
        f"digraph {_dot_string(graph.name)} {{",
        style,
        *_dot_nodes(graph),
        *_dot_edges(graph, source),
        "}\n",
    ]
    return masked("\n".join(lines).encode(errors="replace"))


def _dot_string(*lines: str) -> str:
    escaped = (
        without_controls(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines if line
    )
    return '"' + "\\n".join(escaped) + '"'


def _dot_label(*lines: str) -> str:
    # Graphviz expands entities in labels.
    return _dot_string(*(line[:300].replace("&", "&amp;") for line in lines))


def _dot_nodes(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        target = node.target if node.target != node.name else ""
        fill = f', fillcolor="{_DOT_FILLS[node.status]}"' if node.status in _DOT_FILLS else ""
        label = _dot_label(node.name, target, node.status or "")
        yield f"{_dot_string(node.id)} [label={label}{fill}];"
        for body in node.subgraphs:
            cluster = _dot_string(f"cluster {body.prefix}")
            yield f"subgraph {cluster} {{ label={_dot_label(body.name)};"
            yield from _dot_nodes(body)
            yield "}"


def _dot_edges(graph: Graph, source: bool) -> Iterator[str]:
    for node in graph.walk():
        for ref in dict.fromkeys(ref for _, ref in node.refs if ref.node in graph.by_id):
            outputs = graph.by_id[ref.node].outputs
            known = ref.output is not None and ref.output < len(outputs)
            value = outputs[ref.output or 0] if known else ""
            label = _dot_label(str(value if source else public_part(value)))
            yield f"{_dot_string(ref.node)} -> {_dot_string(node.id)} [label={label}];"


_WRITERS: dict[str, Callable[[Contents, ViewOptions, bool], bytes]] = {
    ".html": to_html,
    ".htm": to_html,
    ".svg": to_svg,
    ".dot": to_dot,
    ".fxviz": lambda contents, _, source: encode(contents, source=source).to_bytes(),
}
