"""Recording: the size of a page with many stages, the cost of a step, and matching at scale."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from .. import synthetic
from ..browser import Browser
from ..figures import Figure, median_times
from ..report import Row
from ..workloads import LLAMA_32, program


def replace(graph: Any, node: Any) -> None:
    """The smallest rewrite: a node gives way to a copy of itself."""
    with graph.inserting_before(node):
        heir = graph.call_function(node.target, node.args, node.kwargs)
    node.replace_all_uses_with(heir, propagate_meta=True)
    graph.erase_node(node)


def page_size(document: Any) -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        document.save(path := Path(folder, "page.html"))
        return Figure(path.stat().st_size, "B")


def rows(browser: Browser) -> Iterator[Row]:
    import fxviz
    from fxviz.matching.linking import match
    from fxviz.model.bulk import in_bulk

    limits, llama = browser.limits, program(LLAMA_32)
    graph = llama.graph
    calls = [n for n in graph.nodes if n.op == "call_function" and n.users]
    one = page_size(fxviz.load(llama))
    with fxviz.record(llama) as rec:
        for index in range(50):
            for node in calls[index :: len(calls) // 32 + 1]:
                replace(graph, node)
            rec.step(f"pass {index}")
    yield Row(f"Page of 50 passes, {LLAMA_32}", page_size(rec.document), one, "one stage", within=3)

    with fxviz.record(llama) as rec:

        def step() -> None:
            for node in [n for n in graph.nodes if n.op == "call_function" and n.users][::61]:
                replace(graph, node)
            rec.step("pass")

        stepping, loading = median_times([step, partial(fxviz.load, llama)], limits)
    yield Row("A pass of 32 rewrites, and its step", stepping, loading, "a load", within=1)

    works = []
    for size in (10_000, 100_000):
        before, after = (synthetic.graph(size, repeats=True) for _ in range(2))
        for node in [n for n in after.nodes if n.op == "call_function"][::50]:
            node.kwargs = {**node.kwargs, "changed": True}
        pair = [fxviz.load(each).graphs[0] for each in (before, after)]
        works.append(partial(in_bulk()(match), *pair))
    few, many = median_times(works, limits)
    yield Row("Matching 100,000 unwatched nodes", many, few, "10,000", within=12)
