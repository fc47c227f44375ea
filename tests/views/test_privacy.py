"""What `source=False` leaves out and what it keeps, for each kind of source.

Each source puts a marker wherever the user's text or data can enter. Names carry none, since they
are structure.
"""

import functools
import random
import runpy
import string
import textwrap
from pathlib import Path
from typing import NamedTuple

import msgspec
import networks
import networkx
import nir
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shared_files import SUFFIXES, saved_text
from torch import fx
from trace_logs import logged_to

import fxviz
from fxviz.format import wire
from fxviz.gate import difference
from fxviz.model.parts import Code, Table
from fxviz.model.privacy import LEFT_OUT, Public, Sentences, public, public_part
from fxviz.plugins import GraphBuilder

# How the marker stands in a string: alone, as a token, in paths, in prose and among numbers.
FORMS = ("{}", "key_{}", "/srv/my {0}/{0}.bin", "C:\\{0}\\a b", "{} is 3", "one\n{}", "[1, {}]")

MODELS = """
import torch
from torch import nn

class Net(nn.Module):  # WORD
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.tensor([-1, NUMBER, 2, 3]))

    def forward(self, x, label):
        y = self.fc(x) * self.gain  # WORD
        torch._assert_async(y.isfinite().all(), TEXT)
        return {TEXT: nn.functional.gelu(y.cumsum(0), approximate="tanh")}  # WORD

class Plain(Net):
    def forward(self, x):
        return (self.fc(x) * self.gain).cumsum(0)  # WORD

class Refuses(Net):
    def forward(self, x):
        if (x * self.gain).sum() < 1000:  # WORD
            raise ValueError(TEXT, x, x.tolist())  # WORD

def branches(x, options):
    y = x + 1 if options[TEXT] == TEXT else x.sin()  # WORD
    torch._dynamo.graph_break(msg=TEXT)
    return y * 2  # WORD

def fails(*args):
    raise RuntimeError(TEXT)  # WORD
"""


class Marker(NamedTuple):
    word: str
    form: str
    folder: Path

    # Exact in float32, and printed as 0.6055 by torch.
    number = 155 / 256
    digits = ("0.60546", "0.6055")

    @property
    def text(self):
        return self.form.format(self.word)

    @property
    def x(self):
        return torch.tensor([[-2, self.number, 1, 4]] * 2)

    def models(self):
        path = self.folder / f"{self.word} folder" / f"{self.word}.py"
        path.parent.mkdir(exist_ok=True)
        code = MODELS.replace("NUMBER", str(self.number)).replace("TEXT", repr(self.text))
        path.write_text(code.replace("WORD", self.word))
        return runpy.run_path(str(path))


def traced(marker):
    module = fx.symbolic_trace(
        lambda x: x.relu()[marker.text].to(marker.text, {marker.text: 1}) + 1
    )
    for node in module.graph.nodes:
        trace = f'File "/{marker.word}/m.py", line 1, in f\n    {marker.word}()'
        node.meta |= {marker.text: 1, "custom": {"a": marker.text}, "stack_trace": trace}
        node.meta |= {"seen": marker.x, "printed": str(marker.x)}
    doc = fxviz.load(module)
    doc.add_overlay("owner", {"relu": marker.text})
    return doc


def printed(marker):
    text = f"""
    class GraphModule(torch.nn.Module):
        def forward(self, x: "f32[2, 4]"):
            # File: /{marker.word}/m.py:3 in forward, code: {marker.word}(x)
            tag: "f32[2, 4]" = torch.ops.mine.tag.default(x, {marker.text!r}, Key({marker.text!r}))
            add: "f32[2, 4]" = torch.ops.aten.add.Tensor(tag, {marker.x[0]})
            odd = torch.ops.aten.neg.default(add, {marker.text!r} ? 1)
            {marker.word} was printed in between
            return (odd,)
    """
    return fxviz.load(textwrap.dedent(text))


def spiking(marker):
    graph = networks.network("input>lif lif>output", lif=networks.lif())
    metadata = {marker.word: {"from": marker.text}, "sample": np.array([marker.number, 1])}
    graph.metadata, graph.nodes["lif"].metadata = metadata, metadata
    return fxviz.load(graph)


def from_a_plugin(marker):
    builder = GraphBuilder("tiny")
    args = {"x": builder.input("x", shape=(2,)), "name": marker.text, "file": Path(marker.text)}
    builder.output(builder.call("read", args | {"more": [{marker.text: (marker.text, 1)}]}))
    return fxviz.load(builder.finish())


def from_networkx(marker):
    graph = networkx.DiGraph([("a", "b")])
    graph.nodes["a"].update({marker.text: 1, "comment": marker.text})
    return fxviz.load(graph)


def exported(marker):
    program = torch.export.export(marker.models()["Net"](), (marker.x, marker.text))
    torch.export.save(program, path := marker.folder / f"{marker.word}.pt2")
    return fxviz.compare({"live": program, "file": path, "text": str(program)})


def run_with_a_fault(marker):
    models = marker.models()
    module = fx.symbolic_trace(models["Plain"]())
    with fxviz.record(module) as rec:
        module.graph.find_nodes(op="call_method", target="cumsum")[0].target = "cumprod"
        rec.step("wrong")
        with module.graph.inserting_before(module.graph.output_node()):
            module.graph.call_function(models["fails"])
    assert not rec.document.run(marker.x)
    return rec.document


def captured(marker):
    return fxviz.load(marker.models()["Refuses"](), (marker.x,))


def compiled(marker):
    models = marker.models()
    torch.compiler.reset()
    with fxviz.record(passes=True) as rec, logged_to(marker.folder / f"{marker.word}.log"):
        step = torch.compile(models["branches"], backend="eager")
        for value in (marker.text, f"other {marker.text}"):
            step(marker.x, {marker.text: value})
        with pytest.raises(Exception, match=marker.word):
            torch.compile(lambda x: x.cos(), backend=models["fails"])(marker.x)
        with torch._inductor.config.patch(freezing=True), torch.no_grad():
            torch.compile(models["Plain"]().eval())(marker.x)
    return rec.document


def lowered(marker):
    import lowering
    from executorch.exir import to_edge_transform_and_lower
    from executorch.exir.backend.compile_spec_schema import CompileSpec

    (partitioner,) = lowering.partitioners("xnnpack")
    partitioner.delegation_spec.compile_specs.append(CompileSpec(marker.word, marker.word.encode()))
    program = torch.export.export(marker.models()["Plain"](), (marker.x,))
    with fxviz.record(program) as rec:
        edge = to_edge_transform_and_lower(program, partitioner=[partitioner])
        rec.step("lowered", edge)
        rec.step("emitted", edge.to_executorch())
    return rec.document


QUICK = [traced, printed, spiking, from_a_plugin, from_networkx]
SOURCES = {f.__name__: f for f in [*QUICK, exported, run_with_a_fault, captured, compiled, lowered]}


@pytest.fixture(scope="module")
def made(tmp_path_factory, lower):
    """Gives a source's marker and Document, by its name."""

    @functools.cache
    def make(name):
        if name == "logged":
            marker, _ = make("compiled")
            return marker, fxviz.load(marker.folder / f"{marker.word}.log")
        draw = random.Random(name)
        word = "".join(draw.choices(string.ascii_letters, k=10))
        marker = Marker(word, draw.choice(FORMS), tmp_path_factory.mktemp("sources"))
        return marker, SOURCES[name](marker)

    return make


def assert_no_marker(marker, doc, suffixes):
    folder = marker.folder
    whole = saved_text(doc, folder / "whole.fxviz")
    assert marker.word in whole
    for each in (doc, fxviz.load(folder / "whole.fxviz")):
        for suffix in suffixes:
            text = saved_text(each, folder / f"bare{suffix}", source=False)
            assert [part for part in (marker.word, *marker.digits) if part in text] == []
    return whole


@pytest.mark.parametrize("name", [*SOURCES, "logged"])
def test_no_marker_is_saved_in_any_format(name, made):
    marker, doc = made(name)
    whole = assert_no_marker(marker, doc, SUFFIXES)
    if name != "spiking":  # Its numbers are metadata, which is neither a weight nor an input.
        assert [digits for digits in marker.digits if digits in whole] == []


@settings(max_examples=40)
@given(
    source=st.sampled_from(QUICK),
    word=st.text(string.ascii_letters + string.digits, min_size=6, max_size=12).map("Zq{}".format),
    form=st.sampled_from(FORMS),
)
def test_no_marker_is_saved_whatever_it_looks_like(source, word, form, tmp_path):
    marker = Marker(word, form, tmp_path)
    assert_no_marker(marker, source(marker), [".fxviz"])


def numbers_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [number for item in value for number in numbers_in(item)]
    return [] if isinstance(value, str) else [value]


def structure(doc):
    nodes = [
        (
            *(graph.name, node.id, node.target, node.module, node.module_class, node.inputs),
            *(node.status, node.backend, node.partition, node.reason, numbers_in(node.args)),
            [(value.dtype, value.shape) for value in node.outputs],
            [(note.title, note.severity) for note in node.notes],
            {name: value for name, value in node.values.items() if name != "owner"},
            node.kernel and node.kernel.name,
        )
        for graph in doc
        for node in graph.walk()
    ]
    rulings = [graph.ruling and (graph.ruling.state, graph.ruling.node) for graph in doc]
    tables = [
        block
        for graph in doc
        for block in graph.summary.values()
        if isinstance(block, Table) and block.title != "Metadata"
    ]
    compiles = [
        (each.id, each.function, each.phases, len(each.breaks), len(each.recompile_reasons))
        for each in doc.compiles
    ]
    return nodes, rulings, tables, compiles, [change.counts() for change in doc.changes]


@pytest.mark.parametrize("name", [*SOURCES, "logged"])
def test_the_structure_is_kept_however_often_it_is_saved(name, made, tmp_path):
    _, doc = made(name)
    doc.save(tmp_path / "0.fxviz")
    expected = repr(structure(doc := fxviz.load(tmp_path / "0.fxviz")))
    for number in (1, 2):
        doc.save(path := tmp_path / f"{number}.fxviz", source=False)
        doc = fxviz.load(path)
        assert repr(structure(doc)) == expected


def bare(doc, folder):
    doc.save(folder / "bare.fxviz", source=False)
    return fxviz.load(folder / "bare.fxviz")


def test_our_words_stay_beside_what_is_left_out(made, tmp_path):
    wrong, failed = bare(made("run_with_a_fault")[1], tmp_path).graphs[1:]
    assert wrong.ruling.text.startswith("Its result is off by ")
    assert failed.ruling.text == "It failed at 'fails' with RuntimeError: <left out>."
    first = bare(made("compiled")[1], tmp_path).compiles[0].breaks[0]
    assert first.text == "Call to `torch._dynamo.graph_break()`\n<left out>"
    (warning,) = (w for w in bare(made("compiled")[1], tmp_path).warnings if "<lambda>" in w)
    assert warning.endswith("BackendCompilerFailed: <left out>")
    assert bare(made("exported")[1], tmp_path)[0]["gelu"].args["approximate"] == "tanh"
    blocks = bare(made("spiking")[1], tmp_path)[0]["lif"].blocks
    assert next(block.text for block in blocks if isinstance(block, Code)) != LEFT_OUT


def test_a_gate_reads_the_same_figures(made, tmp_path):
    _, doc = made("lowered")
    found = difference(doc, bare(doc, tmp_path), [], ["fallbacks", "partitions", "memory"])
    (method,) = found.methods
    assert not found.failed and method.old == method.new
    assert method.new.planned_bytes and method.new.fallbacks and method.new.partitions


def test_other_weights_are_still_a_change(tmp_path):
    sides = {}
    for name, weight in {"old": np.eye(3), "same": np.eye(3), "new": np.eye(3) * 2}.items():
        graph = networks.network("input>fc fc>output", fc=nir.Linear(weight))
        sides[name] = bare(fxviz.load(graph), tmp_path)
    same, other = fxviz.compare(sides).changes
    assert "modified" not in same.counts() and other.counts()["modified"] == 1


def test_a_file_of_the_first_release_loses_its_source_too(tmp_path):
    doc = fxviz.load(Path(__file__).parents[1] / "samples" / "format-1.fxviz")
    frames = {frame for graph in doc for node in graph.walk() for frame in node.source}
    text = saved_text(doc, tmp_path / "bare.fxviz", source=False)
    assert frames and not any(frame.file in text or frame.code in text for frame in frames)
    assert structure(fxviz.load(tmp_path / "bare.fxviz"))[1:] == structure(doc)[1:]


class Remark(msgspec.Struct):
    node: Public[str]
    text: Sentences[str]
    sample: list[float]
    comment: str = ""


def test_a_new_field_is_private_until_it_says_otherwise():
    remark = Remark("add", "Mine. " + public("Ours: ") + "mine.", [0.5], "Mine.")
    assert public_part(remark) == Remark("add", "<left out>Ours: <left out>", [])
    assert public_part(Remark("add", remark.text.upper(), [])).text == LEFT_OUT


def test_a_backends_reason_is_kept_up_to_what_it_quotes():
    for quoted in ("/srv/a b/c", 'File "m", line 1', "%add : call_function(key)", "net.py:3"):
        mark = public_part(wire.Mark(reason=f"Its input/output is not 4D: {quoted} here"))
        assert mark.reason == "Its input/output is not 4D: <left out>"
