"""Finds the graphs in text that was copied from a terminal, a log or a bug report."""

from __future__ import annotations

import re
from collections import Counter

from ...schema.contents import Contents
from ...schema.errors import FxvizError
from ...schema.graph import Graph
from .graph import fill_listing
from .listing import COLOURS, Listing, find_listings

_PREFIX = re.compile(
    r"(?:>(?: |$))*"
    r"(?:[ \t]*\[(?:rank|default)(?P<rank>\d+)\]:)*"
    # The first form is glog's. The second is torch's own, up to 2.2.
    r"(?:[ \t]*(?:[VDIWEC]\d{4} [\d:.]+ +\d+ \S+:\d+\](?: \[[!\d/_-]+\])?(?: \[__\w+\])?"
    r"|\[\d{4}-[\d\-:, ]+\](?: \[[\d/_]+\])? [\w.]+: \[[A-Z]+\]) ?)?"
)
# A report often holds the model's own source too, which has none of these.
_GENERATED = re.compile(r'\w: "(?:\w+\[|Sym\()|= torch\.ops\.')
_FREE = re.compile(r";\s+\w+ = ")


def read_pasted(text: str, name: str) -> Contents:
    """Every graph in the text of the file `name`."""
    graphs = []
    counts: Counter[str] = Counter()
    for rank, stream in _streams(text).items():
        for listing in filter(_is_generated, find_listings(stream)):
            title = listing.title or listing.name or "forward"
            title = f"rank {rank}: {title}" if rank else title
            unique = title
            while counts[unique]:
                counts[title] += 1
                unique = f"{title} ({counts[title]})"
            counts[unique] += 1
            graph = Graph(unique, "print_readable", ("forward",))
            fill_listing(graph, listing, stream, f"{name} has a graph of")
            graphs.append(graph)
    if not graphs:
        raise FxvizError(
            f"{name} holds no graph. fxviz reads the text that GraphModule.print_readable() "
            "writes, from its `class` or `def forward` line to its `return`."
        )
    return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])


def _streams(text: str) -> dict[str, str]:
    """The text without its prefixes, by rank, since ranks that share a terminal interleave."""
    text = COLOURS.sub("", text).removeprefix("\ufeff").replace("\xa0", " ")
    streams: dict[str, list[str]] = {}
    rank = ""
    for line in re.split(r"\r\n?|\n", text):
        if prefix := _PREFIX.match(line):
            rank, line = prefix["rank"] or rank, line[prefix.end() :]
        streams.setdefault(rank, []).append(line)
    ranked = len(streams.keys() - {""}) > 1
    if not ranked:
        return {"": "\n".join(line for lines in streams.values() for line in lines)}
    return {rank: "\n".join(lines) for rank, lines in streams.items()}


def _is_generated(listing: Listing) -> bool:
    if listing.name in ("GraphModule", "<lambda>") or _GENERATED.search(listing.definition):
        return True
    return any(
        source or _GENERATED.search(line) or (line.endswith("= None") and _FREE.search(line))
        for line, source in listing.statements
    )
