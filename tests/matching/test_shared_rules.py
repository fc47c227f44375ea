"""The cases that `js/schema/change.test.ts` also runs."""

import json
from pathlib import Path

import pytest

from fxviz.matching.linking import compose
from fxviz.model.change import Change, Link
from fxviz.model.graph import Graph, Node
from fxviz.model.parts import Look

CASES = json.loads((Path(__file__).parents[1] / "samples" / "changes.json").read_text())


def graph_of(nodes):
    graph = Graph("sketch", "sketch")
    for place, (form, label, *target) in enumerate(map(str.split, nodes)):
        id, look = str(place), Look(form, label)
        graph.nodes.append(Node(id, id, graph, "call_function", (target or [label])[0], look))
    return graph


def links_of(rows):
    return [Link(kind, tuple(map(str, b)), tuple(map(str, a)), how) for kind, b, a, how in rows]


def change_of(rows):
    before, after = (graph_of(["op f"] * sum(len(row[side]) for row in rows)) for side in (1, 2))
    return Change(before, after, links_of(rows))


@pytest.mark.parametrize("case", CASES["compose"], ids=lambda case: case["name"])
def test_two_changes_compose(case):
    whole = compose(change_of(case["first"]), change_of(case["second"]))
    assert whole.links == links_of(case["expected"])


@pytest.mark.parametrize("case", CASES["describe"], ids=lambda case: case["text"])
def test_a_link_is_described_and_counted(case):
    before, after = graph_of(case["before"]), graph_of(case["after"])
    link = Link(case["kind"], tuple(before.by_id), tuple(after.by_id), "hook")
    change = Change(before, after, [link])
    assert change.rewrites() == ({case["text"]: 1} if case["text"] else {})
    assert change.node_counts() == {case["kind"]: case["nodes"]}
