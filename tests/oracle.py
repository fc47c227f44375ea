"""Checks a Graph against the FX graph itself, and a Change against its own rules."""

import os
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

import fxviz


def corpus():
    """The folder of public files with known answers."""
    if not os.environ.get("FXVIZ_CORPUS"):
        pytest.skip("FXVIZ_CORPUS does not name the folder of public files")
    return Path(os.environ["FXVIZ_CORPUS"])


def sizes(values):
    return tuple(int(str(size)) if str(size).isdigit() else str(size) for size in values)


def assert_same_graph(graph, live):
    """Nodes, order, edges and values, at every depth."""
    expected = list(live.nodes)
    prefix = graph.nodes[0].id.removesuffix(graph.nodes[0].name)
    assert [node.name for node in graph.nodes] == [node.name for node in expected]
    for node, original in zip(graph.nodes, expected, strict=True):
        assert node.live is original
        assert node.op == original.op
        assert node.inputs == [prefix + used.name for used in original.all_input_nodes]
        assert sorted(node.users) == sorted(prefix + user.name for user in original.users)
        if isinstance(original.target, str | torch._ops.OpOverload):
            assert node.target == str(original.target)
        for key in ("val", "example_value"):
            if key in original.meta:
                assert_same_values(node.outputs, original.meta[key])
                break
        for subgraph in node.subgraphs:
            module = live.owning_module.get_submodule(subgraph.name)
            assert_same_graph(subgraph, getattr(module, "original_module", module).graph)


def assert_same_values(outputs, value):
    leaves = tree_leaves(value)
    assert len(outputs) == len(leaves)
    for output, leaf in zip(outputs, leaves, strict=True):
        assert (output.kind == "tensor") == isinstance(leaf, torch.Tensor)
        if output.kind == "tensor":
            assert f"torch.{output.dtype}" == str(leaf.dtype)
            assert output.shape == sizes(leaf.shape)
            assert output.stride == sizes(leaf.stride())
            assert output.device == str(leaf.device)


def links_of(change, kept=False):
    """The links as a set of (kind, before, after), with ids joined by spaces."""
    for side, graph in (("before", change.before), ("after", change.after)):
        linked = Counter(id for link in change.links for id in getattr(link, side))
        assert linked == Counter(node.id for node in graph.walk())
    return {
        (link.kind, " ".join(link.before), " ".join(link.after))
        for link in change.links
        if kept or link.kind != "kept"
    }


_MEMBERS = (
    *("id", "name", "op", "target", "role", "inputs", "users", "outputs", "module", "module_class"),
    *("status", "backend", "partition", "reason", "meta", "outer", "notes", "blocks", "look"),
)


def contents(doc):
    """All that a Document says, in a form that can be compared."""

    def nodes(graph):
        return [
            (
                {member: getattr(node, member) for member in _MEMBERS},
                repr(node.args),
                repr(node.values),
                [(frame.line, frame.function, frame.code) for frame in node.source],
                [(sub.name, sub.kind, sub.results, nodes(sub)) for sub in node.subgraphs],
            )
            for node in graph.nodes
        ]

    assert isinstance(doc, fxviz.Document)
    graphs = [(g.name, g.kind, g.path, g.ranges, nodes(g)) for g in doc.graphs]
    return graphs, [(c.before.name, c.after.name, c.links) for c in doc.changes], doc.warnings
