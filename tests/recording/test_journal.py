"""What a recorder costs and survives: many graphs, freed models and failing analyses."""

import gc
import sys
import types

import pytest
import torch
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager

import fxviz
from fxviz.api import recorder_for
from fxviz.document import Document
from fxviz.model.request import Request
from fxviz.recording.journal import Journal, recover

X = torch.ones(2, 4)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.second(self.first(x).sigmoid().cumsum(0).tanh()).relu()


def journalled(path):
    return recorder_for(
        "original", None, Request(options={"passes": True, "journal": Journal(path)})
    )


def idle(gm):
    return PassResult(gm, False)


def to_sine(gm):
    for node in gm.graph.find_nodes(op="call_method", target="tanh"):
        node.target = "sin"
    return PassResult(gm, True)


def two_partitioners():
    from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return [XnnpackPartitioner(configs=[LinearConfig], per_op_mode=True), XnnpackPartitioner()]


def pipeline():
    """Each step drops the graph before it, as a script that reuses a variable does."""
    from executorch.exir import to_edge_transform_and_lower

    torch.manual_seed(0)
    traced = torch.fx.symbolic_trace(Net())
    for each in (idle, to_sine):
        PassManager([each])(traced)
    graph = torch.export.export(Net().eval(), (X,))
    PassManager([idle])(graph.graph_module)
    graph = graph.run_decompositions({})
    gc.collect()
    graph = to_edge_transform_and_lower({"encode": graph}, partitioner=two_partitioners())
    gc.collect()
    graph.to_executorch()
    return graph.exported_program("encode").graph


def told(doc):
    stages = [
        (
            graph.name,
            graph.path,
            graph.made_by and [each.name for each in graph.made_by.idle_after],
            [
                (n.id, n.role, n.status, n.reason, n.notes, n.values.get("flops"))
                for n in graph.walk()
            ],
        )
        for graph in doc
    ]
    return stages, [(c.before.name, c.after.name, c.links) for c in doc.changes], doc.warnings


def live_parts_held_by(recorder):
    """Follows the collector's own references, since upstream's caches hold lowerings too."""
    waiting, seen, found = [recorder], set(), set()
    for each in waiting:
        kind = type(each)
        if issubclass(kind, torch.Tensor | torch.nn.Module | torch.fx.Node | torch.fx.Graph):
            found.add(kind.__name__)
        elif not issubclass(kind, type | types.ModuleType | types.FunctionType):
            fresh = {id(part): part for part in gc.get_referents(each) if id(part) not in seen}
            seen.update(fresh)
            waiting += fresh.values()
    return found


def test_a_journal_and_released_stages_say_what_a_plain_recorder_does(tmp_path, lower):
    with fxviz.record(passes=True) as plain:
        lowered = pipeline()
    calls = [node for node in lowered.nodes if "call_delegate" in str(node.target)]
    assert plain.document.delegation().partitions == len(calls) > 2
    assert plain.document.warnings == []
    with journalled(tmp_path / "journal") as released:
        pipeline()
    assert "Tensor" in live_parts_held_by(plain)
    assert live_parts_held_by(released) == set()
    assert told(released.document) == told(plain.document)
    with (tmp_path / "journal").open("ab") as file:
        file.write(b'{"type":"Stage","numb')
    contents, running = recover(tmp_path / "journal", [], "")
    assert (told(Document(contents)), running) == (told(plain.document), "")


def lines_run(work):
    """Counts the lines of fxviz that some work runs."""
    lines, tracer, package = 0, sys.gettrace(), fxviz.__path__[0]

    def count(frame, event, _):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.startswith(package) else None)
    try:
        work()
    finally:
        sys.settrace(tracer)
    return lines


def test_each_graph_costs_the_same_however_many_came_before(tmp_path):
    def cost(count):
        modules = [torch.fx.symbolic_trace(Net()) for _ in range(count)]
        with journalled(journal := tmp_path / str(count)) as rec:
            lines = lines_run(lambda: list(map(PassManager([to_sine, idle]), modules)))
        assert len({graph.path for graph in rec.document}) == count
        return lines / count, journal.stat().st_size / count

    cost(1)
    for few, many in zip(cost(30), cost(120), strict=True):
        assert many < 1.05 * few


def test_a_wrapped_pass_finds_each_of_many_graphs_again_at_the_same_cost():
    def cost(count):
        traced = [torch.fx.symbolic_trace(Net()) for _ in range(count)]
        # A retrace gives each module a history of its own.
        modules = [torch.fx.Transformer(each).transform() for each in traced]
        with fxviz.record() as rec:
            passes = rec.wrap([idle, to_sine])
            rec.wrap(idle)(modules[0])
            lines = lines_run(lambda: [each(module) for each in passes for module in modules])
        lasts = [graph for graph in rec.document if not graph.outgoing]
        assert [graph.incoming.counts() for graph in lasts] == [{"kept": 7, "modified": 1}] * count
        return lines / count

    assert cost(120) < 1.15 * cost(40)


@pytest.mark.parametrize(
    "analysis",
    [
        "fxviz.document.spread_outcome",
        "fxviz.document.add_costs",
        "fxviz.document.summarise_delegation",
        "fxviz.document.precision_of",
        "fxviz.matching.pipeline.flag_problems",
        "fxviz.matching.linking.Matching",
        "fxviz.executorch.readers.mark_lowered_nodes",
        "fxviz.format.encode._links",
    ],
)
def test_a_failing_analysis_costs_no_graph(analysis, monkeypatch, tmp_path):
    def fail(*args, **kwargs):
        raise KeyError("planted")

    monkeypatch.setattr(analysis, fail)
    before, after = (torch.fx.symbolic_trace(Net()) for _ in range(2))
    with fxviz.record(passes=True) as rec:
        PassManager([to_sine])(after)
    for doc in (rec.document, fxviz.compare(before, after)):
        doc.save(tmp_path / "saved.fxviz")
        saved = fxviz.load(tmp_path / "saved.fxviz")
        assert [len(graph.nodes) for graph in saved] == [8, 8]
        assert any("KeyError: 'planted'" in text for text in saved.warnings)


@pytest.mark.parametrize("has_source", [True, False])
def test_provenance_is_said_to_be_ignored_only_where_it_is(has_source):
    module = torch.fx.symbolic_trace(Net())
    with fxviz.record(module if has_source else None, provenance=True) as rec:
        rec.step("same", module)
    assert any("provenance was ignored" in text for text in rec.document.warnings) == has_source
