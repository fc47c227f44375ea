"""`.pte` files, against ExecuTorch's own deserializer and the programs that they came from."""

import dataclasses
import random
import re
import struct
import tracemalloc
from importlib import metadata

import networkx
import pytest
import torch
from lowering import lowered
from oracle import contents

import fxviz
from fxviz.executorch import schemas
from fxviz.executorch.flatbuffer import FlatTable
from fxviz.executorch.instructions import emitted
from fxviz.executorch.pte.parameters import OWN_OPERATORS, input_names
from fxviz.model.parts import Ref

pytestmark = pytest.mark.slow


def write(case, path):
    manager = lowered(case).emitted
    path.write_bytes(manager.buffer)
    return manager


@pytest.fixture(scope="module")
def small(lower, tmp_path_factory):
    path = tmp_path_factory.mktemp("pte") / "small"
    return path, write("small", path)


def call_edges(program):
    """For each instruction of the live program, the instructions whose results it reads."""

    def makers(node):
        name = getattr(node.target, "__name__", "")
        if name in ("getitem", "view"):
            return makers(node.args[0])
        return {calls.index(node)} if node in calls else set()

    nodes = [node for node in program.graph.nodes if node.op == "call_function"]
    calls = [node for node in nodes if node.target.__name__ not in ("getitem", "view", "alloc")]
    return [set().union(*map(makers, node.all_input_nodes)) for node in calls]


@pytest.mark.parametrize("case", ["llama", "quantised", "vulkan", "two backends"])
def test_calls_and_edges_agree_with_executorch(case, lower, tmp_path):
    from executorch.exir._serialize._program import deserialize_pte_binary

    manager = write(case, tmp_path / "model.pte")
    (plan,) = deserialize_pte_binary(manager.buffer).program.execution_plan
    doc = fxviz.load(tmp_path / "model.pte")
    (graph,) = doc.graphs
    assert (graph.kind, graph.path, doc.warnings) == ("pte", ("forward",), [])
    calls = [node for node in graph.nodes if node.op == "call_function"]
    assert [step.nodes for step in emitted(graph).instructions] == [(node.id,) for node in calls]
    for node, step in zip(calls, plan.chains[0].instructions, strict=True):
        if hasattr(step.instr_args, "op_index"):
            op = plan.operators[step.instr_args.op_index]
            assert node.target == f"{op.name.replace('::', '.')}.{op.overload or 'default'}"
            assert node.status == "fallback"
            continue
        assert node.backend == plan.delegates[step.instr_args.delegate_index].id
        assert node.partition == node.id
        assert bool(node.subgraphs) == (node.backend == "XnnpackBackend")
        assert node.status == (None if node.subgraphs else "unknown")
        for inside in node.subgraphs:
            assert [inside[r.node].outputs[r.output].shape for r in inside.results] == [
                value.shape or (1,) for value in node.outputs
            ]
            assert all(n.outer for n in inside.nodes if n.role == "input")
    places = {node.id: index for index, node in enumerate(calls)}
    edges = [{places[id] for id in node.inputs if id in places} for node in calls]
    assert edges == call_edges(manager.exported_program())
    doc.save(tmp_path / "model.fxviz")
    assert contents(fxviz.load(tmp_path / "model.fxviz")) == contents(doc)


def test_arguments_outputs_and_memory(small):
    path, manager = small
    (graph,) = fxviz.load(path).graphs
    cumsum, split = graph["cumsum"], graph["split_with_sizes_copy"]
    assert cumsum.args == {"self": Ref(split.id, 0), "dim": 1, "dtype": None}
    assert Ref(split.id, 1) in graph["executorch_call_delegate_1"].args.values()
    assert "cumsum.out" in [step.name for step in emitted(graph).instructions]
    assert graph["buffer"].outputs[0].shape == (1,)
    spec = next(n for n in manager.exported_program().graph.nodes if "cumsum" in n.name).meta[
        "spec"
    ]
    row = ("output 0", f"arena {spec.mem_id}, offset {spec.mem_offset}", "48 B")
    assert [(block.title, block.rows) for block in cumsum.blocks] == [("Memory", (row,))]


def test_ops_inside_a_blob_are_found_without_flatc_on_the_path(small, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (inside,) = fxviz.load(small[0]).graphs[0]["executorch_call_delegate"].subgraphs
    (linear,) = [node for node in inside.nodes if node.status == "delegated"]
    assert linear.target == "xnnpack.FullyConnected"
    assert [inside[id].outputs[0].shape for id in linear.inputs] == [(3, 4), (8, 4), (8,)]
    assert inside[linear.inputs[0]].outer == Ref("input_0")


def test_both_branches_of_a_condition_reach_the_output(lower, tmp_path):
    class Choice(torch.nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,))

    manager = lower(torch.export.export(Choice(), (torch.ones(3),))).to_executorch()
    (tmp_path / "model.pte").write_bytes(manager.buffer)
    (graph,) = fxviz.load(tmp_path / "model.pte").graphs
    feeding = networkx.ancestors(graph.to_networkx(), "output")
    assert {"sin", "cos"} <= {n.name for n in graph.walk() if n.id.split("/")[0] in feeding}


def test_a_damaged_blob_costs_only_its_own_ops(small, tmp_path):
    (tmp_path / "odd").write_bytes(small[0].read_bytes().replace(b"XH00", b"XH99", 1))
    doc = fxviz.load(tmp_path / "odd")
    calls = [node for node in doc.graphs[0].nodes if node.partition]
    assert [len(node.subgraphs) for node in calls] == [0, 1]
    assert len(doc.warnings) == 1 and calls[0].inputs == ["input_0"]


def test_damage_gives_an_error_or_a_document(small, tmp_path):
    data, rng, path = small[0].read_bytes(), random.Random(0), tmp_path / "bad"
    for length in rng.sample(range(len(data)), 40):
        path.write_bytes(data[:length])
        with pytest.raises(fxviz.FxvizError, match="bad is"):
            fxviz.load(path)
    refused = 0
    for place in rng.sample(range(len(data)), 60):
        path.write_bytes(data[:place] + rng.randbytes(4) + data[place + 4 :])
        try:
            fxviz.load(path).save(tmp_path / "bad.fxviz")
        except fxviz.FxvizError:
            refused += 1
    assert 0 < refused < 60


def test_lists_that_point_at_one_table_are_refused_before_they_are_followed(tmp_path):
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.StartObject(0)
    table = builder.EndObject()
    # A program's methods, a method's chains and a chain's instructions: a billion in all.
    for field in (2, 5, 1):
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(table)
        vector = builder.EndVector()
        builder.StartObject(field + 1)
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
        table = builder.EndObject()
    builder.Finish(table, b"ET12")
    (tmp_path / "a.pte").write_bytes(builder.Output())
    with pytest.raises(fxviz.FxvizError, match="damaged"):
        fxviz.load(tmp_path / "a.pte")


def test_a_newer_schema_is_read_as_far_as_it_goes(small, tmp_path):
    data = bytearray(small[0].read_bytes())
    data[4:8] = b"ET13"
    start = data.index(b"XN01") - 4
    (op, *_) = FlatTable(bytes(data), start + struct.unpack_from("<I", data, start)[0]).tables(1)
    data[op.field(0)] = 200
    (tmp_path / "a.pte").write_bytes(data)
    doc, before = fxviz.load(tmp_path / "a.pte"), fxviz.load(small[0])
    (warning,) = doc.warnings
    assert "newer ExecuTorch" in warning and "member 200" in warning and "ET12" in warning
    pairs = zip(before[0].walk(), doc[0].walk(), strict=True)
    changed = [(old.target, new.target) for old, new in pairs if old.target != new.target]
    assert changed == [("xnnpack.FullyConnected", "xnnpack.Unknown")]


def test_the_bytes_at_a_dynamic_border_are_an_upper_bound(small, lower, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.LogSoftmax(1))
    sizes = ({0: torch.export.Dim("rows", max=50)},)
    program = torch.export.export(model, (torch.ones(5, 4),), dynamic_shapes=sizes)
    (tmp_path / "a.pte").write_bytes(lower(program).to_executorch().buffer)
    (fallback,) = fxviz.load(tmp_path / "a.pte").delegation().fallbacks
    assert (fallback.bytes, fallback.bytes_at_most) == (50 * 3 * 4, True)
    assert not any(each.bytes_at_most for each in fxviz.load(small[0]).delegation().fallbacks)


@pytest.mark.parametrize("delegated", [False, True])
def test_the_weights_are_not_read(delegated, lower, tmp_path):
    from executorch.exir import to_edge

    program = torch.export.export(torch.nn.Linear(2048, 1024), (torch.ones(1, 2048),))
    path = tmp_path / "a.pte"
    path.write_bytes((lower if delegated else to_edge)(program).to_executorch().buffer)
    fxviz.load(path)  # Imports are not counted.
    tracemalloc.start()
    try:
        graph = fxviz.load(path).graphs[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 10
    assert sum(node.values.get("flops", 0) for node in graph.walk()) == 2 * 2048 * 1024


def test_blobs_that_are_kept_inside_the_program_are_read_too(lower, tmp_path):
    from executorch.exir import ExecutorchBackendConfig

    program = lower(torch.export.export(torch.nn.Linear(4, 3), (torch.ones(1, 4),)))
    inline = ExecutorchBackendConfig(extract_delegate_segments=False)
    (tmp_path / "a.pte").write_bytes(program.to_executorch(inline).buffer)
    targets = [node.target for node in fxviz.load(tmp_path / "a.pte").graphs[0].walk()]
    assert "xnnpack.FullyConnected" in targets


def assert_same(ours, theirs):
    """Compare each field that we decode with that of ExecuTorch's dataclass."""
    if isinstance(ours, list):
        for pair in zip(ours, theirs or (), strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(theirs):
        assert type(ours).__name__ == type(theirs).__name__
        for name in vars(ours).keys() - {"stacktrace_bytes", "scratch"}:
            assert_same(getattr(ours, name), getattr(theirs, name))
    else:
        assert ours == (float(theirs) if isinstance(ours, float) else theirs) or not (
            ours or theirs
        )


@pytest.mark.parametrize("case", ["llama", "quantised"])
def test_every_decoded_field_agrees_with_executorchs_reader(case, lower, tmp_path):
    from executorch.exir._serialize._program import deserialize_pte_binary

    manager = write(case, tmp_path / "model.pte")
    (plan,) = deserialize_pte_binary(manager.buffer).program.execution_plan
    ours = emitted(fxviz.load(tmp_path / "model.pte")[0]).stored.plan
    for each in ours.delegates:  # ExecuTorch's reader moves each blob into the program.
        del each.processed
    assert_same(ours, plan)


@pytest.mark.parametrize(
    ("schema", "file"),
    [
        (schemas.PROGRAM, "schema/program.fbs"),
        (schemas.FLAT_TENSOR, "extension/flat_tensor/serialize/flat_tensor.fbs"),
        (schemas.XNNPACK_GRAPH, "backends/xnnpack/serialization/schema.fbs"),
        (schemas.NATIVE_PROGRAM, "backends/native/serialization/native_graph.fbs"),
    ],
)
def test_the_layouts_are_those_of_the_installed_schemas(schema, file, lower):
    path = metadata.distribution("executorch").locate_file(f"executorch/{file}")
    text = re.sub(r"//.*|\(.*\)", "", path.read_text())
    codes = {"uint": "I", "uint32": "I", "int": "i", "int32": "i", "uint64": "Q", "long": "q"}
    codes |= {"int64": "q", "float": "f", "double": "d", "bool": "?", "string": "str"}
    bodies = re.findall(
        r"(?:table|union) (?:XNN(?=\w+Value |[^G])|_XNN)?(\w+) *{(.*?)}", text, re.S
    )
    aliases = {"Node1x1": "Unary", "Node2x1": "Binary", "NodeConv": "Conv", "Pooling2D": "Pooling"}
    theirs = {aliases.get(name, name): body for name, body in bodies}
    for name, members in schema.unions.items():
        listed = [m.removeprefix("XNN") for m in re.findall(r"(\w+)(?::\s*\w+)?,", theirs[name])]
        assert [member.partition("=")[0] for member in members][: len(listed)] == listed
    for name in schema.tables.keys() - {"DelegateScratch"}:
        fields = re.findall(r"(\w+)\s*:\s*\[?([\w.]+)[^;]*;", theirs[name])
        ours = [each for each in schema.tables[name] if each[1] not in schema.unions]
        assert len(ours) >= len(fields), name
        for (key, kind), (field, of) in zip(ours, fields, strict=False):
            if kind and of in codes:
                assert kind.strip("[]").partition("=")[0] == codes[of], (name, field)
                assert key == field or schema is schemas.NATIVE_PROGRAM, (name, field)


def test_kernels_inputs_have_the_names_of_torchs_schemas(lower):
    import executorch.kernels.quantized  # noqa: F401

    own = (
        (space, name)
        for space, rows in OWN_OPERATORS.items()
        for names in rows
        for name in names.split()
        if space != "llama"
    )
    aten = ("add", "convolution", "full_like", "native_layer_norm", "split_with_sizes_copy", "max")
    for space, name in (*own, *(("aten", name) for name in aten)):
        known = torch._C._jit_get_schemas_for_operator(f"{space}::{name}")
        outs = [s for s in known if s.arguments[-1].is_out or space == "executorch_prim"]
        assert outs, name
        for each in outs:
            inputs = [argument.name for argument in each.arguments if not argument.is_out]
            assert input_names(space, name, each.overload_name)[: len(inputs)] == inputs
