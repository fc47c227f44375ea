"""`print_readable()` text, against the live graphs that printed it and against real logs."""

import os
import random
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from functorch.compile import make_boxed_func
from torch import fx, nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

import fxviz
from fxviz.matching.checks import flag_problems
from fxviz.matching.linking import match
from fxviz.model.graph import Graph
from fxviz.model.parts import Code, Ref, Value
from fxviz.readers.printed.graph import fill_graph
from fxviz.readers.printed.listing import looks_like_graph
from fxviz.readers.printed.pasted import read_pasted


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6))
        self.register_buffer("running_mean", torch.zeros(6))

    def forward(self, x):
        y = torch.relu(self.layers(x)) + self.running_mean
        y += 1
        y[:, 0] = -2.0
        a, b = y.split(3, dim=1)
        mask = ~(a > 0)
        top = torch.max((-2) ** b, dim=1)[0]
        z = (-a).masked_fill(mask, float("-inf")).to(torch.float16)[..., None, 1:]
        return z, top * (x.shape[0] // 2), torch.ones(2, device="cpu"), torch.cat(y.chunk(2, 1))


class Branch(nn.Module):
    def forward(self, x, y):
        def inner(x, y):
            return torch.cond(y.sum() > 0, lambda a: (a.sin(), a + 1), lambda a: (a * 2, -a), (x,))

        return torch.cond(x.sum() > 0, inner, lambda x, y: (x @ y, x - y), (x, y))


class Bodies(nn.Module):
    def forward(self, x, y):
        start = (torch.zeros((), dtype=torch.int64), x)
        _, z = torch.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, a @ y), start)
        z = checkpoint(torch.sin, z, use_reentrant=False)[None, None]
        return flex_attention(z, z, z, lambda score, b, h, q, k: score + y[q, k])


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        self.steps.add_(1)
        return self.fc(x)


def printed(module, **options):
    options = {"include_stride": True, "include_device": True} | options
    return module.print_readable(print_output=False, **options)


def parse(text):
    graph = Graph("graph", "print_readable")
    fill_graph(graph, text)
    return graph


def live(source):
    return fxviz.load(source).graphs[0]


@pytest.fixture(scope="module")
def pairs():
    """By name: printed text, and the live reader's graph of the module that printed it."""
    found = {}

    def keep(name, box=lambda function: function):
        def backend(module, inputs=None):
            found[name] = (printed(module), live(module))
            found[f"{name}, expanded"] = (printed(module, expanded_def=True), found[name][1])
            return box(module.forward)

        return backend

    def partition(joint, inputs, **options):
        keep("joint")(joint)
        return torch._functorch.partitioners.default_partition(joint, inputs, **options)

    def run(model, backend, *inputs, dynamic=False):
        torch._dynamo.reset()
        return torch.compile(model, backend=backend, dynamic=dynamic, fullgraph=True)(*inputs)

    x, square = torch.randn(5, 4), (torch.randn(3, 3), torch.randn(3, 3))
    run(Net(), keep("dynamo"), x)
    run(Net(), keep("dynamic"), x, dynamic=True)
    run(Branch(), keep("dynamo cond"), *square)
    run(Bodies(), keep("bodies"), *square)
    aot = aot_autograd(
        fw_compiler=keep("forward", make_boxed_func),
        bw_compiler=keep("backward", make_boxed_func),
        partition_fn=partition,
    )
    run(Net(), aot, x, dynamic=True)[1].sum().backward()
    loss = nn.Linear(4, 2)(x).sum()
    with torch._dynamo.compiled_autograd._enable(keep("compiled autograd")):
        loss.backward()
    torch._dynamo.reset()
    batch = ({0: torch.export.Dim("batch", min=4, max=64)},)
    program = torch.export.export(Net(), (x,), dynamic_shapes=batch)
    keep("export")(program.graph_module)
    keep("unlifted")(program.module())
    keep("export cond")(torch.export.export(Branch(), square).graph_module)
    keep("symbolic")(fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4), nn.ReLU())))
    program = torch.export.export(Counting(), (x,), dynamic_shapes=batch).run_decompositions({})
    found["program"] = (str(program), live(program))
    return found


def in_text_order(graph):
    """`program.module()` has weights before its inputs, which a `def` cannot show."""
    return sorted(graph.walk(), key=lambda node: node.op != "placeholder" or "/" in node.id)


def flow(graph):
    """Nodes and edges. repr() tells 1 from 1.0 and True, and a Text from a string."""
    return [
        (
            (n.id, n.op, n.target, [ref for _, ref in n.refs], n.users, n.outer),
            # A list of results is printed as a tuple where it spans lines.
            repr(list(n.args.values())).replace("[", "(").replace("]", ")").replace(",)", ")"),
            [(body.name, body.kind, body.results) for body in n.subgraphs],
        )
        for n in in_text_order(graph)
    ]


def values(node):
    """A float is printed in full, where sympy gives it an exponent."""
    return [float(v.text) if v.kind == "float" else v for v in node.outputs]


NAMES = ["dynamo", "dynamic", "dynamo cond", "joint", "forward", "backward", "export"]
NAMES += ["export cond", "unlifted", "symbolic", "compiled autograd", "bodies"]


@pytest.mark.parametrize("name", NAMES + [f"{name}, expanded" for name in NAMES])
def test_parsed_equals_live(pairs, name):
    text, expected = pairs[name]
    graph = parse(text)
    assert looks_like_graph(text)
    assert graph.warnings == []
    assert flow(graph) == flow(expected)
    for node, other in zip(in_text_order(graph), in_text_order(expected), strict=True):
        assert node.look.form == other.look.form, node
        if node.op in ("call_function", "call_method"):
            assert (node.look.label, node.look.family) == (other.look.label, other.look.family)
        if re.search(rf'(?i)\b{node.name}: "', text) and len(other.outputs) == 1:
            assert values(node) == values(other), node
        for value, real in zip(values(node), values(other), strict=False):
            assert value in (real, Value("unknown", text="?")), node


@pytest.mark.parametrize("name", ["dynamo", "unlifted", "program"])
def test_weights_have_their_roles_labels_and_modules(pairs, name):
    def described(graph):
        return [
            (n.id, n.role, n.look.form == "weight" and (n.look.label, n.module))
            for n in in_text_order(graph)
        ]

    text, expected = pairs[name]
    assert described(parse(text)) == described(expected)
    assert {"parameter", "buffer"} <= {node.role for node in expected.nodes}


def test_a_program_gives_its_ranges(pairs):
    text, expected = pairs["program"]
    assert looks_like_graph(text)
    assert parse(text).ranges == expected.ranges
    assert list(expected.ranges.values()) == [(4, 64)]


def test_a_comment_gives_the_source_of_the_nodes_below_it(pairs):
    text, expected = pairs["dynamo"]
    graph = parse(text)
    for name in ("y_1", "setitem", "split", "b", "mask"):
        assert graph[name].source == expected[name].source[-1:] != []


def test_dtypes_and_symbols_are_spelled_as_torch_spells_them():
    from torch.utils._dtype_abbrs import dtype_abbrs

    for dtype, short in dtype_abbrs.items():
        if not str(dtype).startswith(("torch.bits", "torch.q")):
            node = parse(f'def forward(self, x: "{short}[Max(1, s0), 2]"):\n return x')["x"]
            assert node.outputs[0].dtype == str(dtype)[6:]
            assert node.outputs[0].shape == ("Max(1, s0)", 2)
    kinds = {"u0 >= 0": "bool", "Eq(s0, 1)": "bool", "0.5*zuf0": "float", "(s0//2)": "int"}
    for text, kind in (kinds | {"TruncToInt(2.0*ToFloat(s0))": "int"}).items():
        (value,) = parse(f'def forward(self, x: "Sym({text})"):\n return x')["x"].outputs
        assert (value.kind, value.text) == (kind, text)


def corpus_payloads():
    folder = os.environ.get("FXVIZ_CORPUS")
    if not folder:
        pytest.skip("FXVIZ_CORPUS does not name the folder of real logs")
    for path in sorted(path for path in Path(folder, "traces").rglob("*") if path.is_file()):
        for record, lines in re.findall(r"(?m)^([^\t\n].*)\n((?:\t.*\n|\n)+)", path.read_text()):
            yield record, re.sub(r"(?m)^\t", "", lines)


def test_every_graph_in_real_logs_parses():
    count = 0
    for record, text in corpus_payloads():
        if re.search(r'"(dump_file|fx_graph_runnable|inductor_output_code)"', record):
            assert not looks_like_graph(text), record
        elif re.search(r'\] \{"(\w+_graph|exported_program)": ', record) and "Repro" not in text:
            assert looks_like_graph(text), record
        if looks_like_graph(text):
            graph = parse(text)
            calls = re.findall(r"(?m)^[^#\n]* = torch\.ops\.aten\.", text)
            assert graph.warnings == [], record
            assert sum(node.target.startswith("aten.") for node in graph.walk()) == len(calls)
            count += 1
    assert count > 30


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


GLOG = "V0102 03:04:05.678000 123 torch/_dynamo/output_graph.py:1340] [0/0] [__graph_code] "
MODEL = "class M(torch.nn.Module):\n    def forward(self, x):\n        y = x + 1\n        return y"
PASTES = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "indented": prefixed("\t  "),
    "quoted": prefixed("> "),
    "report": lambda text: f"It fails:\n```\n{MODEL}\n```\nwith\n```python\n{text}\n```\nWhy?",
    "ranked": prefixed("[rank0]: "),
    "log": lambda text: prefixed("[rank3]:" + GLOG)(f"TRACED GRAPH\n /lib/lazy.py {text}"),
    "old log": prefixed("[2023-10-01 12:00:00,123] [0/0] torch._dynamo.__graph_code: [DEBUG] "),
    "bare": lambda text: textwrap.dedent(text.partition("\n")[2]),
    "odd name": lambda text: text.replace("class GraphModule", "class <lambda>"),
}


@pytest.mark.parametrize("paste", PASTES)
def test_a_paste_gives_the_same_nodes(pairs, paste):
    text, expected = pairs["dynamo cond"]
    contents = read_pasted(PASTES[paste](text), "report.txt")
    assert [flow(graph) for graph in contents.graphs] == [flow(expected)]
    assert contents.warnings == []


def test_colours_are_ignored():
    module = fx.symbolic_trace(lambda x: x.relu() + 1)
    text = printed(module, colored=True)
    assert "\x1b[" in text
    assert flow(read_pasted(text, "a.txt").graphs[0]) == flow(live(module))


def test_several_graphs_are_told_apart(pairs):
    texts, graphs = zip(*(pairs[n] for n in ("export cond", "program", "forward")), strict=True)
    found = read_pasted("\nand then\n".join(texts), "a.txt").graphs
    assert [flow(graph) for graph in found] == [flow(graph) for graph in graphs]
    assert len({graph.name for graph in found}) == 3
    assert {(graph.kind, graph.path) for graph in found} == {("print_readable", ("forward",))}


def test_interleaved_ranks_are_told_apart(pairs):
    text, expected = pairs["dynamo"]
    mixed = "\n".join(f"[rank{rank}]:{line}" for line in text.split("\n") for rank in (0, 1))
    assert [flow(graph) for graph in read_pasted(mixed, "a.txt").graphs] == [flow(expected)] * 2


def test_text_with_no_graph():
    with pytest.raises(fxviz.FxvizError, match=r"model\.txt holds no graph"):
        read_pasted(MODEL, "model.txt")
    graph = parse("nothing here")
    assert [(node.name, node.blocks) for node in graph] == [("text", (graph.summary["Text"],))]
    assert graph.summary["Text"] == Code("Text", "nothing here")
    assert len(graph.warnings) == 1


def test_an_odd_statement_keeps_its_edges_and_nothing_runs(tmp_path):
    graph = parse(f"""def forward(self, x, y):
        odd: "f32[2]" = torch.ops.a.b.default(x, <function f at 0x7f>, k = y);  x = y = None
        run = torch.add(odd, open({str(tmp_path / "ran")!r}, 'w'), lost)
        return (run,)""")
    assert (graph["odd"].inputs, graph["odd"].users) == (["x", "y"], ["run"])
    assert (graph["odd"].target, str(graph["odd"].outputs[0])) == ("a.b.default", "f32[2]")
    assert graph["output"].args == {"result": (Ref("run"),)}
    assert len(graph.warnings) == 2
    assert "'odd'" in graph.warnings[0] and "'lost'" in graph.warnings[1]
    assert list(tmp_path.iterdir()) == []


def test_classes_that_call_each_other_twice_over_stop_growing(monkeypatch):
    monkeypatch.setattr("fxviz.readers.printed.graph._MAX_REPEATED", 1000)
    level = "class m(torch.nn.Module):\n def forward(self, x):\n"
    level += "  a = self.m(x)\n  b = self.m(a)\n  return b\n"
    graph = parse("".join(textwrap.indent(level, " " * depth) for depth in range(100)))
    assert 1000 < len(graph.by_id) < 2000
    assert "repeated too often" in graph.warnings[0]


def test_a_long_chain_does_not_recurse():
    lines = "".join(f"  n{i + 1} = n{i} + 1;  n{i} = None\n" for i in range(5000))
    graph = parse(f"def forward(self, n0):\n{lines}  return n5000")
    assert (len(graph.nodes), graph.warnings) == (5002, [])


def test_damaged_text_gives_a_sound_graph(pairs):
    generator = random.Random(0)
    texts = [text for text, _ in pairs.values()]
    pieces = [*"()[]\"';:=#,.\n\\\0 -", "self.", "return ", "def forward(", "9" * 5000, "(" * 300]
    for _ in range(600):
        text = generator.choice(texts)
        for _ in range(generator.randint(1, 6)):
            at, other = generator.randrange(len(text) + 1), generator.randrange(len(text) + 1)
            piece = generator.choice([generator.choice(pieces), text[other : other + 60], ""])
            text = text[:at] + piece + text[at + generator.choice([0, 1, 30, 30, 300, 10**6]) :]
        graph = parse(text)
        nodes = list(graph.walk())
        assert len(graph.by_id) == len(nodes) > 0
        assert all(ref.node in graph.by_id for node in nodes for _, ref in node.refs)
        # Only the loss of the `def` or of all that follows it may cost the whole graph.
        assert "Text" not in graph.summary or "(it has no " in str(graph.warnings), text


def test_reading_does_not_import_torch():
    code = (
        "import sys; from fxviz.readers.printed.pasted import read_pasted;"
        "read_pasted('def forward(self, x):\\n y = torch.relu(x);  x = None\\n return y', 'a');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_graph_and_its_own_text_do_not_differ(pairs):
    for name, (text, graph) in pairs.items():
        for change in match(graph, parse(text)), match(parse(text), graph):
            flag_problems(change)
            odd = [k for k in change.links if k.kind != "kept" or k.before != k.after]
            assert not odd, name
            assert change.problems() == {}, name


def test_an_edit_of_the_text_is_the_only_change(pairs):
    text, graph = pairs["export"]
    change = match(graph, parse(text.replace(", 3, 1)", ", 2, 1)")))
    assert [(k.kind, k.after) for k in change.links if k.kind != "kept"] == [
        ("modified", ("split",))
    ]
