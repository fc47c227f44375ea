"""Lowered ExecuTorch programs, against ExecuTorch's own counts."""

from collections import Counter

import models
import pytest
import torch
from oracle import assert_same_graph, links_of

import fxviz


def assert_counts_agree(graph, program):
    from executorch.devtools.backend_debug import get_delegation_info

    info = get_delegation_info(program.graph_module)
    for status, field in (("delegated", "delegated"), ("fallback", "non_delegated")):
        ours = Counter(
            n.name.rstrip("0123456789").rstrip("_") for n in graph.walk() if n.status == status
        )
        # ExecuTorch counts getitem as an op.
        theirs = {
            name: getattr(row, field)
            for name, row in info.delegation_by_operator.items()
            if getattr(row, field) and name != "getitem"
        }
        assert ours == theirs
    assert len({n.partition for n in graph.walk() if n.partition}) == info.num_delegated_subgraphs


@pytest.mark.parametrize("build", [models.small, models.resnet, models.llama])
def test_counts_agree_with_executorch(build, lower):
    manager = lower(torch.export.export(*build()))
    program = manager.exported_program()
    for source in (manager, program):
        graph = fxviz.load(source).graphs[0]
        assert_same_graph(graph, program.graph)
        assert_counts_agree(graph, program)
        assert {n.backend for n in graph.walk() if n.status == "delegated"} == {"XnnpackBackend"}


def test_nothing_has_a_status_before_lowering():
    graph = fxviz.load(*models.small()).graphs[0]
    assert {node.status for node in graph.walk()} == {None}


def test_links_cross_into_partitions(lower):
    program = torch.export.export(*models.small())
    (change,) = fxviz.compare(program, lower(program)).changes
    links_of(change)
    (linear,) = change.by_before["linear"].after
    assert change.after[linear].status == "delegated" and "/lowered_module" in linear
    assert change.after[change.by_before["p_fc_weight"].after[0]].role == "parameter"
