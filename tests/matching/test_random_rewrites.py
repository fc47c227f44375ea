"""Random rewrites of random graphs give the links that the generator wrote down."""

import operator

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import links_of
from torch import fx

import fxviz

UNARY, BINARY = (torch.relu, torch.sin, torch.neg), (operator.add, operator.mul)


def random_module(draw):
    graph = fx.Graph()
    nodes = [graph.placeholder("x"), graph.placeholder("y")]
    for _ in range(draw(st.integers(3, 30))):
        target = draw(st.sampled_from(UNARY + BINARY))
        near = st.sampled_from(nodes[-draw(st.sampled_from([1, 1, 2, 8])) :])
        nodes.append(
            graph.call_function(target, (draw(near), draw(near))[: 1 + (target in BINARY)])
        )
    graph.output([node for node in nodes[2:] if not node.users])
    return fx.GraphModule(torch.nn.Module(), graph)


def replace(draw, graph, anchor, taken):
    """Some nodes that end in `anchor` become a few new ones."""
    old = [anchor]
    while draw(st.booleans()):
        inner = old[0].all_input_nodes[0]
        if inner in taken or inner.op != "call_function" or len(inner.users) > 1:
            break
        old.insert(0, inner)
    inputs = [used for node in old for used in node.all_input_nodes if used not in old]
    with graph.inserting_before(anchor):
        new = [graph.call_function(torch.stack, (inputs,))]
        for _ in range(draw(st.integers(0, 3))):
            new.append(graph.call_function(draw(st.sampled_from(UNARY)), (new[-1],)))
    anchor.replace_all_uses_with(new[-1])
    for node in reversed(old):
        graph.erase_node(node)
    return "replaced", old, new


def insert(draw, graph, node, taken):
    with graph.inserting_after(node):
        new = graph.call_function(torch.clone, (node,))
    node.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)
    return "added", [], [new]


def modify(draw, graph, node, taken):
    if draw(st.booleans()):
        node.target = torch.exp if node.target in UNARY else operator.sub
    else:
        node.kwargs = {"alpha": 2}
    return "modified", [node], [node]


def bypass(draw, graph, node, taken):
    node.replace_all_uses_with(node.all_input_nodes[0])
    if len(node.all_input_nodes) > 1 and len(node.all_input_nodes[1].users) == 1:
        output = graph.find_nodes(op="output")[0]
        taken.add(output)
        output.args = ([*output.args[0], node.all_input_nodes[1]],)
    graph.erase_node(node)
    return "removed", [node], []


@pytest.mark.slow
@settings(max_examples=400)
@given(st.data())
def test_links_equal_the_generators(data):
    gm = random_module(data.draw)
    graph, taken, expected = gm.graph, set(), set()
    calls = [node for node in graph.nodes if node.op == "call_function"]
    with fxviz.record(gm) as rec:
        for node in data.draw(st.permutations(calls))[: data.draw(st.integers(1, 12))]:
            if node not in taken:
                rewrite = data.draw(st.sampled_from([replace, replace, insert, modify, bypass]))
                kind, old, new = rewrite(data.draw, graph, node, taken)
                taken.update([node, *old, *new])
                expected.add((kind, " ".join(n.name for n in old), " ".join(n.name for n in new)))
        rec.step("random")
    if any(node.op == "output" for node in taken):
        expected.add(("modified", "output", "output"))
    assert links_of(rec.document.changes[0]) == expected
