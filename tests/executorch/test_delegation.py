"""Lowered ExecuTorch programs, against ExecuTorch's own counts."""

import logging
import re
from collections import Counter

import models
import pytest
import torch
from lowering import lowered, partitioners
from oracle import assert_same_graph, links_of
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support
from torch.fx.passes.split_module import split_module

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


@pytest.mark.parametrize("case", ["small", "cnn", "llama"])
def test_counts_agree_with_executorch(case, lower):
    manager = lowered(case).edge
    program = manager.exported_program()
    for source in (manager, program):
        graph = fxviz.load(source).graphs[0]
        assert_same_graph(graph, program.graph)
        assert_counts_agree(graph, program)
        assert {n.backend for n in graph.walk() if n.status == "delegated"} == {"XnnpackBackend"}


def lowered_to(program, *names):
    from executorch.exir import to_edge_transform_and_lower

    return to_edge_transform_and_lower(program, partitioner=partitioners(*names))


@pytest.mark.parametrize(
    ("case", "backends"),
    [
        ("vulkan", {"VulkanBackend"}),
        ("two backends", {"BackendWithCompilerDemo", "XnnpackBackend"}),
    ],
)
def test_counts_agree_for_other_backends_and_for_two_at_once(case, backends, lower):
    manager = lowered(case).edge
    graph = fxviz.load(manager).graphs[0]
    assert_counts_agree(graph, manager.exported_program())
    assert {node.backend for node in graph.walk() if node.status == "delegated"} == backends


def test_counts_agree_for_a_quantised_model(lower):
    manager = lowered("quantised").edge
    doc = fxviz.load(manager)
    assert_counts_agree(doc.graphs[0], manager.exported_program())
    assert doc.delegation().by_op["quantized_decomposed.dequantize_per_tensor.default"].delegated


class Mixed(torch.nn.Module):
    def __init__(self, alpha=2):
        super().__init__()
        self.first, self.second, self.alpha = torch.nn.Linear(4, 64), torch.nn.Linear(64, 4), alpha

    def forward(self, x):
        wide = self.first(x)
        narrow = self.second(torch.add(wide, wide.sigmoid(), alpha=self.alpha))
        return torch.nn.functional.softplus(narrow).cumsum(1)


def mixed(alpha=2):
    return torch.export.export(Mixed(alpha), (torch.randn(3, 4),))


def recorded(*names):
    program = mixed()
    with fxviz.record(program) as rec:
        rec.step("lowered", edge := lowered_to(program, *names))
        rec.step("emitted", edge.to_executorch())
    return rec.document


def test_earlier_stages_show_the_outcome(lower):
    exported = recorded("xnnpack").graphs[0]
    statuses = {node.name: node.status for node in exported.nodes if node.status}
    assert statuses == {
        **dict.fromkeys(["linear", "sigmoid", "linear_1"], "delegated"),
        **{"add": "fallback", "softplus": "partial", "cumsum": "fallback"},
    }
    assert (exported["linear_1"].backend, exported["linear_1"].partition) == (
        "XnnpackBackend",
        "XNNPACK 2",
    )


def test_xnnpacks_reasons_need_no_logging_and_leave_none(lower, caplog):
    names = ("", "executorch.backends.xnnpack.partition")
    partitioners()

    def state():
        loggers = map(logging.getLogger, names)
        return [(x.level, x.propagate, x.handlers[:], x.filters[:], set(vars(x))) for x in loggers]

    before = state()
    doc = recorded("xnnpack")
    assert state() == before and "WhyNoPartition" not in caplog.text
    for graph in doc.graphs:
        reasons = {
            node.look.label: node.reason for node in graph.walk() if node.status == "fallback"
        }
        assert re.fullmatch(r"XNNPACK: .*alpha.*", reasons["add"])
        assert reasons["cumsum"] == "XNNPACK has no rule for this operator."


def test_vulkans_reasons_are_heard_at_any_log_level(lower):
    partitioners()
    root = logging.getLogger()
    level = root.level
    root.setLevel(logging.ERROR)

    class Model(torch.nn.Module):
        def forward(self, x, wide):
            return x.relu().cumsum(0), wide.relu()

    try:
        program = torch.export.export(Model(), (torch.randn(3), torch.randn(2, 2, 2, 2, 2, 2)))
        with fxviz.record(program) as rec:
            rec.step("lowered", lowered_to(program, "vulkan"))
    finally:
        root.setLevel(level)
    exported = rec.document.graphs[0]
    assert exported["cumsum"].reason == "Vulkan has no rule for this operator."
    assert (exported["relu"].status, exported["relu"].reason) == ("delegated", None)
    assert "high dim" in exported["relu_1"].reason


def test_a_reason_is_never_invented(lower):
    program = torch.export.export(*models.small())
    with fxviz.record(program) as rec:
        rec.step("lowered", manager := lowered_to(program, "demo"))
    assert (
        rec.document.graphs[0]["cumsum"].reason == "BackendWithCompilerDemo: no reason was given."
    )
    assert {node.reason for node in fxviz.load(manager).graphs[0].walk()} == {None}


def test_fallbacks_are_ranked_by_the_borders_and_bytes_that_they_cause(lower):
    report = fxviz.load(lower(mixed())).delegation()
    first = report.fallbacks[0]
    assert (first.op, first.borders, first.bytes) == ("aten.add.Tensor", 3, 3 * 3 * 64 * 4)
    assert (report.fallbacks[-1].op, report.fallbacks[-1].borders) == ("aten.cumsum.default", 0)
    assert (report.partitions, report.by_module["first"].delegated) == (2, 1)


def test_two_lowerings_show_what_gained_or_lost_delegation(lower):
    worse, better = lower(mixed(2)), lower(mixed(1))
    for pair, word in (((worse, better), "gained"), ((better, worse), "lost")):
        after = fxviz.compare(*pair).graphs[1]
        moved = {
            n.target: n.values["delegation_change"]
            for n in after.walk()
            if "delegation_change" in n.values
        }
        assert moved == {"aten.add.Tensor": word}


def test_every_method_a_lone_delegate_and_a_tagged_graph(lower):
    from executorch.exir import to_edge

    manager = lower({"other": mixed(1), "forward": mixed()})
    doc = fxviz.load(manager)
    assert [graph.path for graph in doc.graphs] == [("forward",), ("other",)]
    assert (doc.delegation().partitions, doc.delegation("other").partitions) == (2, 1)

    alone = fxviz.load(manager.exported_program("other").graph_module.lowered_module_0).graphs[0]
    assert {(n.status, n.backend) for n in alone.nodes if n.op == "call_function"} == {
        ("delegated", "XnnpackBackend")
    }

    result = partitioners("xnnpack")[0](to_edge(mixed()).exported_program())
    for source, backend in ((result, "XnnpackBackend"), (result.tagged_exported_program, None)):
        for node in fxviz.load(source).graphs[0].nodes:
            if node.op == "call_function":
                tag = node.live.meta.get("delegation_tag")
                assert (node.partition, node.backend) == (tag, tag and backend)
                assert node.status == ("delegated" if tag else "fallback")


def test_plain_fx_partitions_take_the_users_backends_and_reasons():
    gm = torch.fx.symbolic_trace(lambda x: x.relu().abs().sin().neg())
    split = split_module(gm, gm, lambda node: {"sin": 1, "neg": 2}.get(node.name, 0))
    assert fxviz.load(split).graphs[0]["submod_1/submod_1/sin"].partition == "submod_1"
    split.graph.find_nodes(op="call_module")[0].meta["fxviz_backend"] = "TensorRT"
    split.submod_1.graph.find_nodes(op="call_method")[0].meta["fxviz_reason"] = "Too slow."
    found = {
        n.name: (n.status, n.backend, n.reason)
        for n in fxviz.load(split).graphs[0].walk()
        if n.status
    }
    assert found == {
        **dict.fromkeys(["relu", "abs_1"], ("delegated", "TensorRT", None)),
        **{"sin": ("fallback", None, "Too slow."), "neg": ("fallback", None, None)},
    }

    support = create_op_support(lambda _, node: node.target in ("relu", "abs"))
    fused = CapabilityBasedPartitioner(gm, support, True).partition_and_fuse()
    assert fxviz.load(fused).delegation().total[:2] == (2, 2)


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
