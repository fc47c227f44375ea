"""Delegates, reproducers and debug folders, and the results that text leaves out."""

import inspect
import io
import re

import pytest
import torch
from torch import fx, nn
from torch._dynamo.repro.after_aot import save_graph_repro
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import fxviz
from fxviz.ops.table import RESULT_COUNTS
from fxviz.readers.printed.targets import listed_target

aten = torch.ops.aten


def readable(module):
    return module.print_readable(print_output=False)


class Lowered(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return (self.fc(x).erf().squeeze(0) + torch.arange(4)).half()


def test_a_delegated_graph_has_its_partitions_and_fallbacks(capsys, lower):
    exir = pytest.importorskip("executorch.exir")
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir.backend.utils import format_delegated_graph

    program = torch.export.export(Lowered(), (torch.ones(1, 4),))
    lowered = exir.to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    module = lowered.exported_program().graph_module

    def described(source):
        return [
            (
                n.id,
                n.target,
                n.inputs,
                n.role,
                n.look.form,
                n.status,
                n.backend,
                n.partition,
                n.outer,
            )
            for n in fxviz.load(source).graphs[0].walk()
        ]

    assert described(format_delegated_graph(module)) == described(module)
    assert {row[5] for row in described(module)} == {None, "delegated", "fallback"}
    capsys.readouterr()
    module.graph.print_tabular()
    outer = [row[:5] for row in described(module) if "/" not in row[0]]
    for text in capsys.readouterr().out, str(module.graph), readable(module):
        assert [row[:5] for row in described(text)] == outer


def test_a_table_knows_torchs_functions_by_name():
    for module in functional, torch.functional:
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and not name.startswith(("_", "assert")):
                target = f"{module.__name__}.{function.__name__}"
                assert listed_target(str(function), name, True)[0] == target
    assert listed_target("<function mine at 0x7f00>", "mine", True) == ("mine", "mine")


def traced(*inputs):
    def function(x, y):
        return x.sin() * torch.tensor([[1.0], [2.0], [3.0]]), y + 1

    return make_fx(function)(*inputs)


def test_a_reproducer_gives_its_inputs_and_constants_and_is_not_run(tmp_path):
    inputs = torch.ones(3, 5), torch.ones(2, 4, dtype=torch.int64).t()
    module = traced(*inputs)
    save_graph_repro(out := io.StringIO(), module, inputs, "inductor")
    text = f"open({str(tmp_path / 'ran')!r}, 'w')\n{out.getvalue()}"
    live = fxviz.load(module).graphs[0]
    for each in text, re.sub(r"  # \w+", "", text):
        graph = fxviz.load(each).graphs[0]
        assert [n.outputs for n in graph.nodes[:2]] == [n.outputs for n in live.nodes[:2]]
        assert str(graph["_tensor_constant0"].outputs[0]) == "f32[3, 1]"
    assert list(tmp_path.iterdir()) == []


def test_a_debug_folder_links_the_graphs_round_inductors_passes(tmp_path):
    from torch._inductor import config
    from torch._inductor.debug import DebugContext

    inputs = [torch.ones(3, 5), torch.ones(2)]
    module = traced(*inputs)
    run = tmp_path / "torch_compile_debug" / "run_1"
    out = DebugContext()
    with config.patch({"trace.enabled": True, "trace.debug_dir": str(run)}), out:
        out.fx_graph(module, inputs)
        module.graph.find_nodes(op="call_function", target=aten.sin.default)[0].args = (
            module.graph.find_nodes(op="placeholder")[1],
        )
        out.fx_graph_transformed(module, inputs)
    (folder,) = (file.parent for file in run.rglob("fx_graph_readable.py"))
    for place in folder, folder.parent, run, run.parent:
        doc = fxviz.load(place)
        assert [graph.kind for graph in doc.graphs] == ["fx_graph_readable", "fx_graph_transformed"]
        assert {id for k in doc.changes[0].links if k.kind != "kept" for id in k.after} == {"sin"}
        assert doc.warnings == []
    assert [graph for each in doc.compiles for graph in each.graphs] == doc.graphs


def test_a_string_with_a_newline_is_text_and_any_other_is_a_path():
    first, second = (str(fx.symbolic_trace(f).graph) for f in (lambda x: -x, lambda x: -x + 1))
    doc = fxviz.compare(first, second)
    assert [graph.name for graph in doc.graphs] == ["before", "after"]
    assert [link.after for link in doc.changes[0].links if link.kind == "added"] == [("add",)]
    with pytest.raises(fxviz.FxvizError, match="does not exist"):
        fxviz.load(first.replace("\n", " ")[:40])
    with pytest.raises(fxviz.FxvizError, match="take the newline off if it is a path"):
        fxviz.load("model.pt2\n")


def test_one_quoted_node_is_no_graph():
    node = list(fx.symbolic_trace(lambda x: -x).graph.nodes)[1].format_node()
    with pytest.raises(fxviz.FxvizError, match="holds no graph"):
        fxviz.load(f"RuntimeError: no.\n\nWhile executing {node}\nOriginal traceback:\n")


def test_the_counts_of_results_are_those_of_torchs_schemas():
    for name, count in RESULT_COUNTS.items():
        packet = getattr(aten, name)
        assert max(len(getattr(packet, o)._schema.returns) for o in packet.overloads()) == count


def training(x, w):
    y = functional.batch_norm(functional.conv2d(x, w), None, None, training=True)
    loss = functional.cross_entropy(y.flatten(1), torch.zeros(2, dtype=torch.int64))
    return torch.autograd.grad(loss, w)


# Whether the text says enough to size every result, and a function that uses only some.
SEVERAL = [
    (True, lambda x, w: torch.var_mean(x, 1)[0]),
    (True, lambda x, w: torch.aminmax(x, dim=1)[1]),
    (True, lambda x, w: aten.native_layer_norm(x, [5], None, None, 1e-5)[:2]),
    (True, lambda x, w: aten.split_with_sizes_copy(x, [1, 1, 3], 3)[:2]),
    (True, lambda x, w: aten.unbind_copy(x, 1)[0]),
    (True, lambda x, w: torch.linalg.qr(x)),
    (True, training),
    (False, lambda x, w: torch.linalg.qr(x)[0]),
    (False, lambda x, w: torch.linalg.svd(x)[:2]),
]


@pytest.mark.parametrize(("known", "function"), SEVERAL)
def test_an_op_with_several_results_has_the_bytes_of_all_or_none(known, function):
    x, w = torch.ones(2, 3, 5, 5), torch.ones(4, 3, 3, 3, requires_grad=True)
    module = make_fx(function, tracing_mode="fake")(x, w)
    module.graph.eliminate_dead_code()
    live, text = (fxviz.load(each).graphs[0] for each in (module, readable(module)))
    several = [node for node in live if len(node.outputs) > 1]
    assert several and all(node.values["bytes"] for node in several)
    found = {node.id: text[node.id].values.get("bytes") for node in several}
    assert found == {node.id: node.values["bytes"] if known else None for node in several}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_powershell_or_notepad_wrote_keeps_its_text(encoding, tmp_path):
    text = (
        'def forward(self, x: "f32[2]"):\n'
        "    # File: model.py:3 in forward, code: return größe.sin()\n"
        '    sin: "f32[2]" = torch.ops.aten.sin.default(x);  x = None\n'
        "    return (sin,)\n"
    )
    (tmp_path / "graph.txt").write_text(text, encoding, newline="\r\n")
    assert fxviz.load(tmp_path / "graph.txt")[0]["sin"].source[-1].code == "return größe.sin()"
