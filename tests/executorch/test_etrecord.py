"""ETRecords and `.pt2` archives, against the live programs that they were saved from."""

import json
import random
import subprocess
import sys
import zipfile

import pytest
import torch
from lowering import exported, lowered, outcomes, to_edge
from oracle import contents, links_of

import fxviz
from fxviz.executorch.etrecord import read_live_etrecord
from fxviz.executorch.instructions import emitted

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def saved(lower, tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("saved"), exported("small")
    torch.export.save(program, folder / "small.pt2")
    lowered("small").emitted.get_etrecord().save(folder / "record")
    return folder


@pytest.mark.parametrize(
    "case", ["cnn", "llama", "quantised", "vulkan", "two backends", "softplus"]
)
def test_a_record_gives_the_live_programs_picture(case, lower, tmp_path):
    edge, manager = lowered(case)
    expected = outcomes(edge.exported_program().graph_module)
    record = manager.get_etrecord()
    attributes = dict(vars(record))
    live = read_live_etrecord(record)
    assert vars(record).keys() == attributes.keys()
    record.save(tmp_path / "record.bin")
    doc = fxviz.load(tmp_path / "record.bin")
    assert contents(doc) == contents(fxviz.load(live))
    assert [graph.name for graph in doc.graphs] == ["exported", "lowered"] and not doc.warnings
    links_of(*doc.changes)

    graph = doc.graphs[-1]
    ops = [n for n in graph.nodes if n.op == "call_function" and n.look.form != "pick"]
    assert [node for node in graph.nodes if node.status] == ops
    for node in ops:
        place, *others = set(expected[node.meta["debug_handle"]])
        if others:
            numbers = sorted(each[1] for each in (place, *others) if each)
            assert node.status == "unknown", node
            assert [int(name.split()[-1]) for name in node.partition.split(", ")] == numbers
        elif place is None:
            assert (node.status, node.partition) == ("fallback", None), node
        else:
            assert (node.status, node.backend) == ("delegated", place[0]), node
            assert node.partition.endswith(f" {place[1]}")
    assert case != "softplus" or "unknown" in {node.status for node in ops}
    assert case != "two backends" or len({node.backend for node in ops} - {None}) == 2

    steps = manager.executorch_program.execution_plan[0].chains[0].instructions
    calls = [i for i, step in enumerate(steps) if hasattr(step.instr_args, "delegate_index")]
    assert [
        i for i, step in enumerate(emitted(graph).instructions) if step.kind == "delegate"
    ] == calls
    assert doc.delegation().partitions == len(calls)


def test_instructions_and_links_name_the_right_nodes(saved):
    doc = fxviz.load(saved / "record")
    graph, (change,) = doc.graphs[-1], doc.changes
    assert ("aten_cumsum_default",) in [step.nodes for step in emitted(graph).instructions]
    assert graph["aten_linear_default"].partition == "XNNPACK 1"
    assert {
        ("kept", "cumsum", "aten_cumsum_default"),
        ("kept", "p_fc_weight", "p_fc_weight"),
        ("modified", "getitem_1", "getitem_1"),
        ("replaced", "split", "aten_split_with_sizes_copy_default"),
    } <= links_of(change, kept=True)


def test_each_method_is_read_as_it_was_after_the_transform_passes(lower):
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import ExportPass

    class Swap(ExportPass):
        def call_operator(self, op, *rest):
            swapped = ops.edge.aten.tanh.default if op == ops.edge.aten.sigmoid.default else op
            return super().call_operator(swapped, *rest)

    programs = {"forward": exported("softplus"), "other": exported("two backends")}
    edge = to_edge(programs, transform_passes=[Swap()])
    doc = fxviz.load(read_live_etrecord(edge.to_executorch().get_etrecord()))
    assert {graph.name: graph.path for graph in doc.graphs} == {
        "exported: forward": ("forward",),
        "lowered: forward": ("forward",),
        "lowered: other": ("other",),
    }
    last = doc.find_graph("lowered: other").nodes[-2]
    assert (last.target, last.status) == ("aten.tanh.default", "delegated")


@pytest.mark.parametrize("case", ["small", "llama", "branches"])
def test_a_pt2_equals_its_live_program(case, tmp_path):
    program = exported(case)
    for node in program.graph.find_nodes(op="get_attr"):
        node.name = node.target  # The file keeps a body's name, but not its node's.
    torch.export.save(program, tmp_path / "model.pt2")
    doc = fxviz.load(tmp_path / "model.pt2")
    (graph,) = doc.graphs
    if torch.__version__ < "2.10":  # It saves the names of values, but not those of nodes.
        both = (graph, fxviz.load(program).graphs[0])
        calls = ([n for n in each.walk() if n.op == "call_function"] for each in both)
        for saved, original in zip(*calls, strict=True):
            if len(original.outputs) != 1 or original.subgraphs or original.look.form == "check":
                original.live.name = saved.name
    live = fxviz.load(program).graphs[0]
    assert not doc.warnings
    assert (graph.kind, graph.path, graph.ranges) == (live.kind, live.path, live.ranges)
    assert graph.by_id.keys() == live.by_id.keys()
    # Nor does it keep where that node stood.
    ours, theirs = ([n.id for n in g.walk() if n.op != "get_attr"] for g in (graph, live))
    assert ours == theirs
    for ours, theirs in ((node, live[node.id]) for node in graph.walk()):
        members = ["op", "target", "role", "look", "users", "outer"]
        # A getitem's own trace is not saved, and after a body it is not its source's.
        after_body = ours.look.form == "pick" and graph[ours.inputs[0]].subgraphs
        if ours.op == "call_function" and not after_body:
            members += ["scope", "source"]
        if ours.op not in ("output", "get_attr"):
            members += ["outputs"]
        if ours.look.form == "weight":
            members += ["scope"]
        for member in members:
            assert getattr(ours, member) == getattr(theirs, member), (ours, member)
        assert list(ours.refs) == list(theirs.refs), ours
        assert json_like(ours.args) == json_like(theirs.args), ours
        assert [g.results for g in ours.subgraphs] == [g.results for g in theirs.subgraphs]
    doc.save(tmp_path / "model.fxviz")
    assert contents(fxviz.load(tmp_path / "model.fxviz")) == contents(doc)


def json_like(args):
    """Saving does not tell a tuple from a list."""
    return json.loads(json.dumps(args, default=repr))


def rewritten(source, target, member, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(member) else old.read(name))
    return target


def test_debug_ids_inside_a_delegate_keep_their_type(saved, tmp_path):
    def plant(data):
        maps = json.loads(data)
        list(maps["forward"].values())[-1]["delegate_map"] = {"12": [8], "fused": [7, 8], "2": 2}
        return json.dumps(maps)

    doc = fxviz.load(rewritten(saved / "record", tmp_path / "ids", "delegate_map", plant))
    inner = [
        step.inner for step in emitted(doc.graphs[-1]).instructions if step.kind == "delegate"
    ][-1]
    relu = "aten_relu_default"
    assert inner == {12: (relu,), "fused": ("aten_linear_default_1", relu), 2: ()}


def test_an_odd_node_costs_only_a_warning(saved, tmp_path):
    def plant(data):
        return data.replace(b'"as_int": 4}, "kind"', b'"as_novelty": 4}, "kind"')

    doc = fxviz.load(rewritten(saved / "small.pt2", tmp_path / "odd", "model.json", plant))
    (warning,) = doc.warnings
    assert "'split'" in warning and "as_novelty" in warning
    assert doc.graphs[0]["split"].inputs == ["linear"]


def test_a_member_that_unpacks_to_too_much_is_refused(saved, tmp_path):
    path = rewritten(saved / "record", tmp_path / "big", "delegate_map", lambda d: d.ljust(1 << 25))
    with pytest.raises(fxviz.FxvizError, match=r"big .* would unpack to"):
        fxviz.load(path)


def test_a_checkpoint_is_named_as_one(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "model.pt")
    with pytest.raises(fxviz.FxvizError, match=r"model\.pt is a checkpoint"):
        fxviz.load(tmp_path / "model.pt")


@pytest.mark.parametrize("name", ["record", "small.pt2"])
def test_a_file_that_was_cut_short_says_so(name, saved, tmp_path):
    data = (saved / name).read_bytes()
    for length in random.Random(0).sample(range(len(data)), 60):
        (tmp_path / "cut").write_bytes(data[:length])
        with pytest.raises(fxviz.FxvizError, match="cut "):
            fxviz.load(tmp_path / "cut")


def test_reading_needs_neither_torch_nor_executorch(saved):
    code = (
        "import sys, fxviz; [fxviz.load(path) for path in sys.argv[1:]];"
        "assert not {'torch', 'executorch', 'sympy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, saved / "record", saved / "small.pt2"], check=True)
