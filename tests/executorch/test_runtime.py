"""A check runs the program in the host's runtime, and blames the op inside a delegate or kernel."""

import contextlib
import functools
import random
from importlib import metadata
from unittest import mock

import lowering
import models
import pytest
import torch
from packaging.version import Version
from torch import nn
from torch.nn import functional

import fxviz
from fxviz import FxvizError

pytestmark = pytest.mark.slow
exir = pytest.importorskip("executorch.exir")
refused_before_1_6 = pytest.mark.skipif(
    Version(metadata.version("executorch")) >= Version("1.6"), reason="ExecuTorch 1.6 runs this."
)


def edge_of(model, *inputs, backends=(), **kwargs):
    program = torch.export.export(model, inputs, kwargs)
    if not backends:
        return exir.to_edge(program)
    return exir.to_edge_transform_and_lower(program, partitioner=lowering.partitioners(*backends))


def saved(manager, folder):
    manager.save(str(folder / "model.pte"))
    manager.write_tensor_data_to_file(str(folder))
    return folder / "model.pte"


def blamed(verdict):
    assert not verdict.ok, verdict
    return verdict.step, verdict.source and verdict.source.code


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(8, 8), nn.Linear(8, 4, bias=False)

    def forward(self, x, scale):
        x = self.inner(x)
        gate = torch.sigmoid(x)
        size = torch.abs(x)
        x = torch.maximum(gate, size)
        x = torch.sqrt(x)
        return self.outer(x) * scale


@functools.cache
def gated():
    torch.manual_seed(0)
    return Gated().eval(), torch.randn(4, 8)


@contextlib.contextmanager
def serialised_as(op, wrong):
    """Make XNNPACK's backend write another op into its blobs."""
    from executorch.backends.xnnpack.operators import node_visitor
    from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema

    visitor = node_visitor._node_visitor_dict[f"aten.{op}.default"]
    define = visitor.define_node

    def spoiled(self, node, graph, *rest):
        define(self, node, graph, *rest)
        graph.xnodes[-1].xnode_union = getattr(schema, wrong)(**vars(graph.xnodes[-1].xnode_union))

    with mock.patch.object(visitor, "define_node", spoiled):
        yield


def test_a_healthy_delegate_is_ok_at_every_scale_and_is_left_as_it_was():
    model, x = gated()
    edge = edge_of(model, x, torch.ones(1), backends=["xnnpack"])
    code = edge.exported_program().graph_module.code
    batches = [(x, torch.tensor([10.0**power])) for power in range(-6, 7, 2)]
    verdict = fxviz.check(model, edge, batches=batches)
    assert verdict.ok and not verdict.unchecked, verdict
    assert "runtime" in repr(verdict).splitlines()[0]
    assert edge.exported_program().graph_module.code == code
    edge.to_executorch()  # This rewrites the edge program, which users may still pass.
    assert fxviz.check(model, edge, batches[0]).ok


@pytest.mark.parametrize(
    ("op", "wrong", "powers"),
    [
        ("sigmoid", "XNNTanh", (-6, -3)),
        ("maximum", "XNNMinimum", (-3, 3)),
        ("abs", "XNNSquare", (3, 6)),
    ],
)
def test_a_fault_planted_in_a_delegate_is_placed_at_any_scale(op, wrong, powers):
    model, x = gated()
    with serialised_as(op, wrong):
        program = edge_of(model, x, torch.ones(1), backends=["xnnpack"]).to_executorch()
        verdicts = [fxviz.check(model, program, (x, torch.tensor([10.0 ** powers[0]])))]
        assert "out of the partition" in repr(verdicts[0])
    # The backend is sound again, so only the blob that it made still shows the fault.
    for power in (random.Random(op).uniform(*powers), powers[1]):
        verdicts.append(fxviz.check(model, program, (x, torch.tensor([10.0**power]))))
    for verdict in verdicts:
        step, line = blamed(verdict)
        assert step == "delegate" and f"torch.{op}(" in line
        assert verdict.node.look.label == op and verdict.node.status == "delegated"


def test_a_quantised_program_may_have_its_noise_but_no_wrong_op(tmp_path):
    class Skip(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.last = (nn.Linear(16, 16) for _ in range(3))

        def forward(self, x):
            x = self.first(x).relu()
            x = x + self.second(x)
            return self.last(x)

    from executorch.backends.xnnpack.operators import node_visitor

    visitor = node_visitor._node_visitor_dict["aten.add.Tensor"]
    define = visitor.define_node

    def adds_to_itself(self, node, graph, *rest):
        define(self, node, graph, *rest)
        graph.xnodes[-1].xnode_union.input2_id = graph.xnodes[-1].xnode_union.input1_id

    torch.manual_seed(0)
    model, x = Skip().eval(), torch.randn(32, 16)
    quantised = models.quantise(torch.export.export(model, (x,)).module(), (x,))
    healthy = edge_of(quantised, x, backends=["xnnpack"]).to_executorch()
    for built in (healthy, saved(healthy, tmp_path)):
        verdict = fxviz.check(model, built, (x,))
        assert verdict.ok and "SQNR" in repr(verdict), verdict
    assert fxviz.check(quantised, healthy, (x,)).ok
    with mock.patch.object(visitor, "define_node", adds_to_itself):
        wrong = edge_of(quantised, x, backends=["xnnpack"])
        verdicts = [fxviz.check(reference, wrong, (x,)) for reference in (model, quantised)]
    for verdict in verdicts:
        assert (verdict.step, verdict.node.look.label) == ("delegate", "add"), verdict


class Reversed(nn.Module):
    def forward(self, x):
        x = x.sin()
        x = torch.flip(x, [2])
        return x.cos()


def test_a_wrong_kernel_is_blamed_by_check_by_run_and_in_a_file(tmp_path):
    from executorch.runtime import Runtime

    model, x = Reversed(), torch.randn(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    edge = edge_of(model, x)
    before = fxviz.load(edge).run(x)
    program = edge.to_executorch()
    (result,) = Runtime.get().load_program(program.buffer).load_method("forward").execute([x])
    assert not torch.allclose(result, model(x), atol=0.01), "ExecuTorch has mended its flip."
    checked = [fxviz.check(model, built, (x,)) for built in (program, saved(program, tmp_path))]
    for verdict in (before, fxviz.load(program).profile(x, runs=1).verdict, *checked):
        assert blamed(verdict) == ("kernel", "x = torch.flip(x, [2])")
        assert verdict.node.look.label == "flip"


class Cropped(nn.Module):
    def forward(self, x):
        x = functional.pad(x.exp(), (-1, 0))
        return x.neg()


class Ranked(nn.Module):
    def forward(self, x):
        x = x.exp().sort().values
        return x.neg()


@pytest.mark.parametrize(
    ("model", "code", "op", "line"),
    [
        pytest.param(
            Cropped(), "0x12", "constant_pad_nd", "functional.pad", marks=refused_before_1_6
        ),
        (Ranked(), "0x14", "sort", ".sort("),
    ],
)
def test_a_refusal_names_its_op_and_line(model, code, op, line, capfd):
    x = torch.randn(2, 4)
    program = edge_of(model, x).to_executorch()
    verdict = fxviz.check(model, program, (x,))
    assert verdict.step == "load" and line in verdict.source.code and code in repr(verdict)
    assert verdict.node.look.label == op
    with pytest.raises(FxvizError, match=f"test_runtime.py.*{code}.*{op}"):
        fxviz.load(program).profile(x)
    assert "method.cpp" not in capfd.readouterr().err


class Shifted(nn.Module):
    def forward(self, x, y):
        x = x.exp()
        x = torch.add(x, y)
        return x.neg()


@pytest.mark.parametrize("can_fork", [True, False])
def test_a_crash_is_placed_and_leaves_this_process_alive(can_fork, tmp_path, monkeypatch):
    from executorch.exir._serialize import _program

    model, inputs = Shifted(), (torch.randn(4), torch.randn(4))
    file = _program.deserialize_pte_binary(edge_of(model, *inputs).to_executorch().buffer)
    # The kernel aborts when it finds its `alpha` where it expects a tensor.
    slots = file.program.execution_plan[0].chains[0].instructions[1].instr_args.args
    slots[0] = slots[2]
    (path := tmp_path / "broken.pte").write_bytes(bytes(_program.serialize_pte_binary(file)))
    if can_fork:
        verdict = fxviz.check(model, path, inputs)
        assert blamed(verdict) == ("load", "x = torch.add(x, y)") and "SIGABRT" in repr(verdict)
    else:
        from fxviz.executorch import host

        monkeypatch.setattr(host, "can_fork", lambda: False)
        assert "SIGABRT" in host.execute(host.Binary(path.read_bytes()), "forward", inputs).error


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((4,), 5.0))

    def forward(self, x, *, extra):
        self.total.add_(x)
        x.mul_(extra["gain"])
        return {"sum": x - extra["bias"], "none": None}


def test_written_state_and_its_starting_values_count(tmp_path):
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    model, x = Counting(), torch.randn(4)
    edge = edge_of(model, x.clone(), extra={"gain": x + 1, "bias": x + 2})
    kwargs = {"extra": {"bias": x + 2, "gain": x + 1}}
    # No result depends on the buffer, so only reading it back shows the fault.
    assert blamed(fxviz.check(model, edge, (x,), kwargs=kwargs)) == ("load", "self.total.add_(x)")
    config = exir.ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
    program = edge.to_executorch(config)
    for built in (program, saved(program, tmp_path)):
        verdict = fxviz.check(model, built, (x,), kwargs=kwargs)
        assert verdict.ok and not verdict.unchecked, verdict
    assert model.total.tolist() == [5] * 4


@functools.cache
def two_methods():
    torch.manual_seed(0)
    parts = {"image": nn.Conv2d(3, 2, 3).eval(), "text": nn.Linear(5, 2).eval()}
    inputs = {"image": torch.randn(1, 3, 4, 4), "text": torch.randn(1, 5)}
    named = {name: nn.Sequential() for name in parts}
    for name, part in parts.items():
        named[name].add_module(name, part)
    edge = exir.to_edge({name: torch.export.export(named[name], (inputs[name],)) for name in parts})
    config = exir.ExecutorchBackendConfig(external_constants=lambda node: node.name)
    return named, inputs, edge.to_executorch(config)


def test_each_method_runs_with_its_weights_from_several_files(tmp_path):
    parts, inputs, program = two_methods()
    path = saved(program, tmp_path)
    for name in parts:
        assert all(fxviz.check(parts[name], built, (inputs[name],)).ok for built in (program, path))
    report = fxviz.load(program).profile(inputs["text"], method="text", runs=2)
    assert report.verdict.ok and report.total_ms > 0
    assert "addmm" in [node.look.label for node, _ in report.slowest]
    with pytest.raises(FxvizError, match=r"must be float32\[1, 5\], and it is float32\[2, 5\]"):
        fxviz.check(parts["text"], path, (torch.randn(2, 5),), method="text")
    for file in tmp_path.glob("*.ptd"):
        file.unlink()
    with pytest.raises(FxvizError, match=r"weights in a \.ptd"):
        fxviz.check(parts["text"], path, (inputs["text"],))


@refused_before_1_6
def test_an_input_in_another_layout_is_named_as_the_cause():
    parts, inputs, program = two_methods()
    x = inputs["image"]
    for other in (x.contiguous(memory_format=torch.channels_last), x.transpose(2, 3)):
        verdict = fxviz.check(parts["image"], program, (other,))
        assert (verdict.step, verdict.node.role) == ("load", "input") and "layout" in repr(verdict)
    with pytest.raises(FxvizError, match="layout"):
        fxviz.load(program).profile(x.transpose(2, 3), method="image")


def test_a_backend_that_the_host_lacks_is_in_the_first_line():
    model, inputs = models.small()
    edge = edge_of(model, *inputs, backends=["vulkan"])
    checked = fxviz.check(model, edge, inputs)
    ran = fxviz.compare(torch.export.export(model, inputs), edge).run(*inputs)
    assert (checked.ok, ran.ok) == (False, True)
    assert all("cannot run Vulkan" in repr(each).splitlines()[0] for each in (checked, ran))


def test_what_a_dump_logged_counts_in_the_verdict(tmp_path):
    from executorch.runtime import Runtime

    model, x = gated()
    inputs, files = (x, torch.ones(1)), (tmp_path / "run.etdp", tmp_path / "run.bin")
    healthy = edge_of(model, *inputs, backends=["xnnpack"]).to_executorch()
    with serialised_as("sqrt", "XNNSquare"):
        device = edge_of(model, *inputs, backends=["xnnpack"]).to_executorch()
    loaded = Runtime.get().load_program(device.buffer, enable_etdump=True, debug_buffer_size=10**5)
    loaded.load_method("forward").execute(inputs)
    loaded.write_etdump_result_to_file(*map(str, files))
    doc = fxviz.load(healthy)
    assert doc.run(*inputs).ok
    doc.add_etdump(*files)
    verdict = doc.run(*inputs)
    assert (verdict.ok, verdict.step) == (False, "delegate") and "ETDump" in repr(verdict)
    other = doc.run(-x, torch.ones(1))
    assert other.ok and "other inputs" in repr(other)
