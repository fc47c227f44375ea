"""Finds the graphs in text that was copied from a terminal, a log or a bug report."""

from __future__ import annotations

import re
from collections import Counter

from ...schema.contents import Contents
from ...schema.errors import FxvizError
from ...schema.graph import Graph
from ..fx.partitions import mark_delegation
from .graph import fill_listing
from .listing import Listing, find_listings
from .prefixes import split_streams
from .rows import find_rows

# A report often holds the model's own source too, which has none of these.
_GENERATED = re.compile(r"""\w: ["'](?:\w+\[|Sym\()|= (?:\( )?torch\.ops\.""")
_FREE = re.compile(r";\s+\w+ = ")


def read_pasted(text: str, name: str) -> Contents:
    """Every graph in the text of the file `name`."""
    graphs = []
    counts: Counter[str] = Counter()
    for writer, stream in split_streams(text).items():
        code = filter(_is_generated, find_listings(stream, fragments=True))
        for listing in sorted([*code, *find_rows(stream)], key=lambda found: found.start):
            title = listing.title or listing.name or "forward"
            title = f"{writer}: {title}" if writer else title
            unique = title
            while counts[unique]:
                counts[title] += 1
                unique = f"{title} ({counts[title]})"
            counts[unique] += 1
            graph = Graph(unique, listing.kind, ("forward",))
            fill_listing(graph, listing, stream, f"{name} has a graph of")
            mark_delegation(graph)
            graphs.append(graph)
    if not graphs:
        raise FxvizError(
            f"{name} holds no graph. fxviz reads what print_readable(), print(graph), "
            "print_tabular() and format_delegated_graph() write. Paste it whole, down to its "
            "`return`."
        )
    return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])


def _is_generated(listing: Listing) -> bool:
    if listing.generated or listing.name in ("GraphModule", "<lambda>", "Repro"):
        return True
    return bool(_GENERATED.search(listing.definition)) or any(
        source or _GENERATED.search(line) or (line.endswith("= None") and _FREE.search(line))
        for line, source in listing.statements
    )
