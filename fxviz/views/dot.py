"""One graph as Graphviz DOT: a node for each node, and a cluster for each subgraph."""

from __future__ import annotations

from collections.abc import Iterator

from ..model.contents import Contents
from ..model.graph import Graph
from ..model.masking import masked
from ..model.privacy import public_part, without_controls
from .options import ViewOptions

_FILLS = {"delegated": "#d9efef", "fallback": "#fbe6d4", "partial": "#f6eccb"}


def to_dot(contents: Contents, options: ViewOptions, source: bool = True) -> bytes:
    graph = contents.find_graph(options.opening(contents).stage)
    style = 'node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica];'
    lines = [
        f"digraph {_quoted(graph.name)} {{",
        style,
        *_nodes(graph),
        *_edges(graph, source),
        "}\n",
    ]
    return masked("\n".join(lines).encode(errors="replace"))


def _quoted(*lines: str) -> str:
    escaped = (
        without_controls(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines if line
    )
    return '"' + "\\n".join(escaped) + '"'


def _label(*lines: str) -> str:
    # Graphviz expands entities in labels.
    return _quoted(*(line[:300].replace("&", "&amp;") for line in lines))


def _nodes(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        target = node.target if node.target != node.name else ""
        fill = f', fillcolor="{_FILLS[node.status]}"' if node.status in _FILLS else ""
        yield f"{_quoted(node.id)} [label={_label(node.name, target, node.status or '')}{fill}];"
        for body in node.subgraphs:
            yield f"subgraph {_quoted('cluster ' + body.prefix)} {{ label={_label(body.name)};"
            yield from _nodes(body)
            yield "}"


def _edges(graph: Graph, source: bool) -> Iterator[str]:
    for node in graph.walk():
        for ref in dict.fromkeys(ref for _, ref in node.refs if ref.node in graph.by_id):
            outputs = graph.by_id[ref.node].outputs
            known = ref.output is not None and ref.output < len(outputs)
            value = outputs[ref.output or 0] if known else ""
            label = _label(str(value if source else public_part(value)))
            yield f"{_quoted(ref.node)} -> {_quoted(node.id)} [label={label}];"
