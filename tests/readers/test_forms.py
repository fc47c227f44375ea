"""Random graphs, printed in every form by upstream's own printers, against the live graphs."""

import contextlib
import io
import operator
import random
import re
import subprocess
import sys

import pytest
import torch
from torch import fx, nn
from torch._dynamo.repro.after_aot import save_graph_repro
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import fxviz
from fxviz.model.arguments import map_refs
from fxviz.readers.printed import graph as reading

SEEDS = range(12)
GLOG = "V0102 03:04:05.678000 123 torch/_dynamo/output_graph.py:1340] [0/0] [__graph_code] "
# Each takes two 4 by 4 tensors and gives one.
STEPS = [
    operator.add,
    operator.matmul,
    lambda a, b: -a * 2.5e-7,
    lambda a, b: (-2) ** a,
    lambda a, b: operator.iadd(a.clone(), b),
    lambda a, b: torch.cat([a, b], dim=0)[1:5],
    lambda a, b: a[..., None, :].squeeze(-2),
    lambda a, b: a.T,
    lambda a, b: torch.einsum("ij,jk->ik", a, b),
    lambda a, b: torch.einsum("i j, j k -> i k", a, b),
    lambda a, b: functional.gelu(a, approximate="tanh"),
    lambda a, b: functional.layer_norm(a, (4,), eps=1e-5),
    lambda a, b: functional.softmax(a, -1),
    lambda a, b: functional.max_pool2d(a.unsqueeze(0), 1)[0],
    lambda a, b: a.masked_fill(~(b > 0), float("-inf")),
    lambda a, b: a.to(torch.float64).to(dtype=torch.float32),
    lambda a, b: torch.sort(a, dim=1, descending=True)[0],
    lambda a, b: torch.var_mean(a, 1, keepdim=True)[1] + b,
    lambda a, b: torch.linalg.vector_norm(a, dim=[0], keepdim=True) / b,
    lambda a, b: a + b.new_ones(4),
    lambda a, b: torch.ops.aten.clamp.default(a, None, 0.5),
]


class Random(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.seed = seed
        self.layers = nn.Sequential(nn.Linear(4, 4))
        self.weight = nn.Parameter(torch.ones(4, 4))

    def forward(self, first_input_with_a_long_name, second_input_with_a_long_name):
        choose = random.Random(self.seed).choice
        values = [self.layers(first_input_with_a_long_name), second_input_with_a_long_name]
        values.append(values[0] * self.weight)
        # Over all seeds, each step is taken at least once.
        for step in [*STEPS[self.seed :: len(SEEDS)], *(choose(STEPS) for _ in range(5))]:
            values.append(step(choose(values), choose(values)))
        return values[-1], choose(values)


def inputs():
    return torch.ones(4, 4), torch.ones(4, 4)


def table(module):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        module.graph.print_tabular()
    return out.getvalue()


def readable(module, **options):
    return module.print_readable(print_output=False, **options).replace("<lambda>", "Lambda")


def runnable(module):
    save_graph_repro(out := io.StringIO(), module, inputs(), "inductor")
    return out.getvalue()


PRINTERS = {
    "print_readable": readable,
    "coloured": lambda module: readable(module, colored=True, include_stride=True),
    "expanded": lambda module: readable(module, expanded_def=True),
    "code": lambda module: module.code,
    "semicolons": lambda module: re.sub(r"(?m);  [\w =]+ = None$", ";", readable(module)),
    "print(graph)": lambda module: f"{module.graph}\n",
    "print_tabular": table,
    "runnable": runnable,
}


def prefixed(prefix):
    return lambda text: "".join(
        f"{prefix.format(n=n + 1, s=n // 3 % 60)}{line}\n"
        for n, line in enumerate(text.split("\n"))
    )


PASTES = {
    "as it is": str,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "report": lambda text: f"It fails, see `graph():`!\n\n```python\n{text}```\nreturn it, please.",
    "spaces lost": lambda text: re.sub(r"(?m)^ +| +(?= )", "", text),
    "srun": prefixed(" 3: "),
    "torchrun": prefixed("[trainer0]:[rank0]:" + GLOG),
    "srun and torchrun": prefixed("0: [default0]:[rank0]:" + GLOG),
    "mpirun": prefixed("[1,0]<stdout>:"),
    "ray": prefixed("\x1b[36m(Worker pid=4321)\x1b[0m INFO 01-02 03:04:{s:02} [a.py:7] "),
    "timestamps": prefixed("2025-01-02T03:04:{s:02}.{n:07}Z "),
    "pytest": prefixed("E   "),
    "numbered": prefixed("{n:6}\t"),
    "logged": lambda text: "INFO:root:" + text,
}


@pytest.fixture(scope="module")
def modules():
    """Python's functions, and ATen's operators with their shapes."""
    found = []
    for seed in SEEDS:
        model = Random(seed)
        found.append(fx.symbolic_trace(model))
        if seed % 2:
            model.requires_grad_(False)
            found.append(make_fx(model)(*inputs()))
    return [(module, wiring(fxviz.load(module).graphs[0])) for module in found]


def wiring(graph):
    """A list of results is printed as a tuple where it spans lines."""
    nodes = sorted(graph.walk(), key=lambda node: node.op != "placeholder")
    plain = (map_refs(list(node.args.values()), lambda ref: ref.node) for node in nodes)
    args = (repr(each).replace("[", "(").replace("]", ")").replace(",)", ")") for each in plain)
    return [(n.id, n.op, n.target, n.inputs, a) for n, a in zip(nodes, args, strict=True)]


def read(text):
    doc = fxviz.load(text)
    assert doc.warnings == [], text
    return [wiring(graph) for graph in doc.graphs]


@pytest.mark.parametrize("printer", PRINTERS)
def test_every_form_reads_like_the_live_graph_however_it_is_pasted(modules, printer):
    pastes = list(PASTES)
    for index, (module, expected) in enumerate(modules):
        text = PRINTERS[printer](module)
        for paste in pastes[index % 4 :: 4]:
            assert read(PASTES[paste](text)) == [expected], (paste, index)


@pytest.mark.parametrize(("width", "quotes"), [(88, "double"), (30, "single")])
def test_formatted_code_reads_like_the_live_graph(modules, tmp_path, width, quotes):
    for index, (module, _) in enumerate(modules):
        (tmp_path / f"{index}.readable.py").write_text(readable(module))
        (tmp_path / f"{index}.code.py").write_text(module.code)
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", tmp_path]
    options = [f"--line-length={width}", f"--config=format.quote-style='{quotes}'"]
    subprocess.run([*command, *options], check=True)
    for index, (module, expected) in enumerate(modules):
        text = (tmp_path / f"{index}.readable.py").read_text()
        assert read(text) == read((tmp_path / f"{index}.code.py").read_text()) == [expected]
        formatted, plain = (fxviz.load(each).graphs[0] for each in (text, readable(module)))
        assert [node.outputs for node in formatted] == [node.outputs for node in plain]


@pytest.mark.parametrize("printer", ["print_readable", "print(graph)", "print_tabular"])
@pytest.mark.parametrize(
    ("prefix", "name"),
    [("{}: ", "rank 1"), ("[rank{}]:" + GLOG, "rank 1"), ("node-{}  | ", "node-1")],
)
def test_interleaved_processes_are_told_apart(modules, printer, prefix, name):
    queues = [PRINTERS[printer](module).split("\n") for module, _ in modules[1:3]]
    lines, choose = [], random.Random(0).choice
    while waiting := [rank for rank, queue in enumerate(queues) if queue]:
        rank = choose(waiting)
        lines.append(prefix.format(rank) + queues[rank].pop(0))
    doc = fxviz.load("\n".join(lines))
    graphs = sorted(doc.graphs, key=lambda graph: graph.name)
    assert [wiring(graph) for graph in graphs] == [expected for _, expected in modules[1:3]]
    assert graphs[1].name.startswith(f"{name}: ") and doc.warnings == []


@pytest.mark.parametrize("printer", ["print_readable", "code", "print(graph)", "print_tabular"])
def test_text_that_is_cut_off_gives_what_is_there(modules, printer):
    generator = random.Random(0)
    for module, expected in modules:
        text = PRINTERS[printer](module)
        names = [node.name for node in module.graph.nodes]
        starts = [re.search(rf"(?m)(^ *%?|^\w+ +|;  ){name}\b", text) for name in names[5:-1]]
        end = max(text.rfind("return "), text.rfind("\noutput"))
        at = generator.randrange(starts[0].end(), end)
        doc = fxviz.load(text[:at])
        assert any("ends before its `return`" in warning for warning in doc.warnings)
        graph = doc.graphs[0]
        whole = [row for row in wiring(graph) if not graph[row[0]].notes]
        assert whole == expected[: len(whole)], text[:at]
        assert len(whole) >= 4 + sum(start.end() < at for start in starts)


@pytest.mark.parametrize("printer", ["print_readable", "print(graph)", "print_tabular"])
def test_text_that_starts_in_mid_graph_has_the_rest_as_inputs(modules, printer):
    module, expected = modules[2]
    lines = PRINTERS[printer](module).strip().split("\n")
    doc = fxviz.load("\n".join(lines[len(lines) // 2 :]))
    calls = [row for row in wiring(doc.graphs[0]) if row[1] != "placeholder"]
    assert len(calls) > 3 and calls == expected[-len(calls) :]
    assert len(doc.warnings) == 1 and "starts in mid-graph" in doc.warnings[0]


def test_the_quick_reading_of_a_statement_equals_the_parsers(modules, monkeypatch):
    def described():
        graphs = (fxviz.load(readable(module)).graphs[0] for module, _ in modules)
        return [(n.id, n.look, repr(n.args), list(n.refs), n.outputs) for g in graphs for n in g]

    quick = described()
    monkeypatch.setattr(reading, "read_plain", lambda line, variables: None)
    assert described() == quick
