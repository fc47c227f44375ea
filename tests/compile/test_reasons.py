"""`doc.compiles`: faults are planted on marked lines, and sought live, in the log and in a file."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
import torch
from oracle import corpus, links_of

import fxviz
from fxviz.format.older import StoredOutline, StoredSection, current_sections
from fxviz.model.outline import Event

# It logs no stack with a guard, no values of the global state, and no reason for giving up.
IS_TORCH_2_9 = torch.__version__ < "2.10"

PROGRAM = """
import contextlib, json, os, socket, sys, torch, fxviz
import torch.distributed as dist
from torch import nn

def compiled(function, **options):
    return torch.compile(function, **{"backend": "eager", **options})

def breaks(x):
    y = x.cos()
    if y.sum() > 0:  # @break
        return y + 1
    return y

def resized(x):
    return x.sin()  # @size

def switched(x, mode):
    if mode == "secret":  # @mode
        x = x.exp()
    return x.neg()

def dropped(x, net):
    return net(x)  # @training

def counted(xs):
    return xs[0] * len(xs)  # @length

def tested(x):
    y = x.relu()
    if y.shape[0] == 6:  # @tested
        y = y + 1
    return y

def multiplied(x, layer):
    return layer(x.relu().sin()).cos()  # @layer

def looped(x):
    for _ in range(2):
        x = x + 1
        print(end="")  # @loop
    return x

def empty(x):
    return 3

def mismatched(x, w):
    return x.relu() @ w  # @mismatch

class Misshapen(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Tanh()

    def forward(self, x):
        return self.first(x).sin() @ torch.ones(7, 2)  # @export

class Fixed(nn.Module):
    def forward(self, x):
        return x.sin() + torch.ones(3)  # @fixed

class Branching(nn.Module):
    def forward(self, x):
        value = x.sum().int().item()
        return x.sin() if value > 0 else x.cos()  # @branch

class Widening(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(n, n + 8, bias=False) for n in (512, 520, 528)))

    def forward(self, x):
        return self.layers(x)

x, failing = torch.ones(3), contextlib.suppress(Exception)
with fxviz.record() as rec:
    compiled(breaks)(x)
    f = compiled(resized)
    f(torch.ones(4))
    f(torch.ones(5))  # @call
    with torch.no_grad():
        f(torch.ones(5))
    f = compiled(switched)
    f(x, "secret"), f(x, "plain")
    net = nn.Sequential(nn.Sequential(nn.Dropout()))
    f = compiled(dropped)
    f(x, net), f(x, net.eval())
    f = compiled(counted)
    f([x]), f([x, x])
    with torch._dynamo.config.patch(recompile_limit=2):
        f([x, x, x])
    compiled(tested, dynamic=True)(torch.ones(6))
    compiled(multiplied, dynamic=True)(torch.ones(5, 4), nn.Linear(4, 2))
    compiled(looped)(x), compiled(empty)(x)
    with failing:
        compiled(mismatched, fullgraph=True)(torch.ones(3, 4), torch.ones(5, 2))
    with failing:
        torch.export.export(Misshapen(), (x,))  # @first export
    with failing:
        sizes = ({0: torch.export.Dim("n")},)
        torch.export.export(Fixed(), (x,), dynamic_shapes=sizes)  # @second export
    with failing:
        torch.export.export(Branching(), (x,), strict=True)
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]
    dist.init_process_group("gloo", store=dist.FileStore("store", 1), rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(Widening(), bucket_cap_mb=1)
    compiled(model, backend="aot_eager")(torch.ones(4, 512))
    dist.destroy_process_group()
    times = list(torch._dynamo.utils.get_compilation_metrics())
    os.environ["TORCH_DTRACE"] = "draft"  # A draft ends the other log, and writes its own.
    torch.export.draft_export(Branching(), (x,))
rec.document.save("live.fxviz")
json.dump([[each.compile_id, each.duration_us] for each in times], open("times.json", "w"))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reasons")
    (folder / "program.py").write_text(PROGRAM)
    environment = os.environ | {"TORCH_TRACE": str(folder / "log")}
    command = [sys.executable, folder / "program.py"]
    subprocess.run(command, env=environment, cwd=folder, check=True)
    fxviz.load(folder / "log").save(folder / "log.fxviz")
    return folder


@pytest.fixture(scope="module", params=["live.fxviz", "log", "log.fxviz"])
def doc(folder, request):
    return fxviz.load(folder / request.param)


def line(mark):
    (number,) = (n for n, text in enumerate(PROGRAM.split("\n"), 1) if text.endswith(f"# @{mark}"))
    return f"program.py:{number}"


def of(doc, function):
    return [each for each in doc.compiles if each.function == function]


def strict_export(doc):
    """torch 2.9 logs it as a compile of the model's `forward`."""
    if not IS_TORCH_2_9:
        return of(doc, "torch.export")[2]
    (found,) = (each for each in doc.compiles if each.failures and "forward" in each.function)
    return found


def test_a_graph_break_has_the_users_line_and_its_node(doc):
    (compile,) = of(doc, "breaks")
    (reason,) = compile.breaks
    assert (compile.id, compile.rank, len(compile.graphs)) == ("0/0", None, 1)
    assert "Data-dependent" in reason and line("break") in reason
    assert reason.code.startswith("if y.sum() > 0:") and reason.node.target == "operator.gt"


@pytest.mark.parametrize(
    ("function", "values", "mark"),
    [
        ("resized", ("x.size()[0]", "4", "5"), "size"),
        ("switched", ("mode", "'secret'", "'plain'"), "mode"),
        ("dropped", ("net[0][0].training", "True", "False"), "training"),
        ("counted", ("len(xs)", "1", "2"), "length"),
    ],
)
def test_a_recompile_has_its_guard_with_both_values(doc, function, values, mark):
    first, second = of(doc, function)[:2]
    (reason,) = second.recompile_reasons
    assert first.recompile_reasons == [] and reason.against == first.id
    assert (reason.subject, reason.old, reason.new) == values
    place = "dropout.py:73" if IS_TORCH_2_9 and mark == "training" else line(mark)
    assert reason.where.endswith(place) and place in reason


def test_a_recompile_names_its_call_and_a_changed_mode(doc):
    _, second, third = of(doc, "resized")
    assert second.recompile_reasons[0].caller.endswith(line("call"))
    assert second.recompile_reasons[0].node.id == "l_x_"
    modes = [(each.subject, each.old, each.new) for each in third.recompile_reasons]
    assert (
        modes == [("grad_mode", None, None) if IS_TORCH_2_9 else ("grad_mode", "True", "False")] * 2
    )


def test_a_recompile_leads_to_the_difference_and_leaves_history_alone(doc):
    first, second = of(doc, "switched")
    change = second.recompile_reasons[0].change
    assert (change.before, change.after) == (first.graphs[0], second.graphs[0])
    links_of(change)
    assert [change.before[k.before[0]].target for k in change.links if not k.after] == ["exp"]
    assert {step.graph for step in change.after["neg"].history()} == {change.after}


def test_a_value_that_torch_never_logged_is_unknown(doc):
    last = of(doc, "counted")[-1]
    assert ("limit reached" if IS_TORCH_2_9 else "limit exceeded") in last.failures[
        0
    ] and last.graphs == []
    reason = last.recompile_reasons[0]
    assert (reason.old, reason.new, reason.change) == ("2", None, None)


@pytest.mark.parametrize(
    ("function", "said", "mark", "node"),
    [("tested", "x.size()[0]", "tested", "l_x_"), ("multiplied", "x.size()[1]", "layer", "linear")],
)
def test_a_specialisation_is_on_the_node_that_did_it(doc, function, said, mark, node):
    (reason,) = of(doc, function)[0].specialisations
    assert said in reason and reason.where.endswith(line(mark))
    assert reason.node.id == node and line(mark) in reason.node.notes[0].text


def test_a_compile_with_no_graph_says_why(doc):
    (looped,), (empty,) = of(doc, "looped"), of(doc, "empty")
    assert looped.graphs == empty.graphs == looped.failures == []
    assert line("loop") in looped.breaks[0] and "runs eagerly" in looped.notes[0]
    assert IS_TORCH_2_9 or "loop" in looped.notes[0]
    assert "no operation" in empty.notes[0]


def test_a_failed_export_has_its_partial_graph_and_the_failing_op(doc, request):
    export = of(doc, "torch.export")[0]
    (failure,) = export.failures
    # From torch 2.16, a log has the calling line only if the export made a symbol.
    has_call = torch.__version__ < "2.16" or "live" in request.node.name
    assert export.where.endswith(line("first export" if has_call else "export"))
    assert line("export") in failure
    assert failure.node.target == "aten.matmul.default"
    assert failure.node.notes[0].severity == "error" and "sin" in failure.node.inputs
    assert any(line("export") in warning for warning in doc.warnings)


def test_exports_stay_apart(doc):
    fixed, strict = of(doc, "torch.export")[1], strict_export(doc)
    assert fixed.where.endswith(line("second export"))
    assert line("fixed") in fixed.specialisations[0] and line("branch") in strict.failures[0]


@pytest.mark.parametrize("name", ["live.fxviz", "draft"])
def test_a_draft_is_called_unsound_at_the_value_that_it_read(folder, name):
    draft = of(fxviz.load(folder / name), "torch.export")[-1]
    (failure,) = draft.failures
    assert "unsound" in failure and line("branch") in failure and not draft.specialisations
    assert failure.node.target == "aten.item.default"


def test_only_a_live_failure_has_dynamos_partial_graph(folder):
    live, log = fxviz.load(folder / "live.fxviz"), fxviz.load(folder / "log")
    for doc in (live, log):
        (failure,) = of(doc, "mismatched")[0].failures
        assert line("mismatch") in failure and "same reduction dim" in failure
    failed = of(live, "mismatched")[0].failures[0].node
    assert (failed.target, failed.inputs) == ("operator.matmul", ["relu", "l_w_"])
    assert of(log, "mismatched")[0].failures[0].node is None
    misshapen, fixed, *later = of(live, "torch.export")
    strict = strict_export(live)
    assert len(later) == 1 + (strict in later)
    assert misshapen.graphs[0]["tanh"].module == "first"
    assert fixed.failures[0].node.target == "aten.add.Tensor"
    assert "item" in [node.target for node in strict.graphs[0]]


def test_the_phases_add_up_to_torchs_own_time(doc, folder):
    times = {id: us / 1e6 for id, us in json.loads((folder / "times.json").read_text()) if us}
    timed = {each.id: each.seconds for each in doc.compiles if each.id != "-"}
    assert timed == pytest.approx(times, abs=1e-4)
    assert list(of(doc, "breaks")[0].phases) == ["Dynamo", "Backend"]


def test_each_submodule_of_a_ddp_model_leads_back_to_its_own_layer(doc):
    (compile,) = (each for each in doc.compiles if each.rank == 0 and each.graphs)
    forwards = [graph for graph in compile.graphs if graph.kind == "aot_forward_graph"]
    assert [graph.name.rpartition(" ")[2] for graph in forwards] == [
        f"(submod_{n})" for n in range(3)
    ]
    for graph, width in zip(forwards, (520, 528, 536), strict=True):
        (origin,) = graph["mm"].history()[0].nodes
        assert origin.graph.kind == "dynamo_output_graph" and origin.outputs[0].shape == (4, width)
    for change in (each for each in doc.changes if each.after in compile.graphs):
        links_of(change)


def test_the_report_reads_no_graph_and_agrees_with_the_command(folder):
    doc = fxviz.load(folder / "log")
    report, table = repr(doc.compiles), doc.compiles._repr_html_()
    assert not any(graph.loaded for graph in doc.graphs)
    assert "mode: 'secret' -> 'plain'" in report and "y.sum() &gt; 0" in table
    command = [sys.executable, "-m", "fxviz", "summary", folder / "log"]
    assert report in subprocess.check_output([*command, "--all"], encoding="utf-8")
    told = json.loads(subprocess.check_output([*command, "--json"]))
    assert [each["name"] for each in told["graphs"]] == [graph.name for graph in doc.graphs]
    assert [each["id"] for each in told["compiles"]] == [each.id for each in doc.compiles]
    guards = [guard for each in told["compiles"] for guard in each["recompile_reasons"]]
    assert (guards[0]["old"], guards[0]["new"]) == ("4", "5")


def test_a_save_without_source_keeps_the_reasons_and_no_line(doc, tmp_path):
    doc.save(tmp_path / "bare.fxviz", source=False)
    bare = fxviz.load(tmp_path / "bare.fxviz")
    notes = [note for graph in bare.graphs for node in graph.walk() for note in node.notes]
    kept = repr([bare.outline, bare.warnings, notes])
    assert "program.py" not in kept and "# @" not in kept
    assert of(bare, "resized")[1].recompile_reasons[0].new == "5"
    assert of(bare, "multiplied")[0].specialisations[0].node.id == "linear"


def test_a_compiles_id_picks_all_its_attempts(tmp_path):
    def printing(x):
        y = x.cos()
        print(end="")
        return y

    torch.compiler.reset()
    with fxviz.record() as rec:
        torch.compile(printing, backend="eager")(torch.ones(2))
    first = rec.document.compiles[0]
    assert (first.id, first.graphs[0].path) == ("0/0", ("0/0_1",))
    rec.document.save(tmp_path / "one.fxviz", compiles=[first.id])
    assert fxviz.load(tmp_path / "one.fxviz").compiles[0].breaks == first.breaks != []
    # The earliest files have each attempt's events, and no summary of the compile.
    broke = next(e for e in rec.document.outline[1].accounts[0].events if e.kind == "graph break")
    stored = [
        StoredSection(("0/0",), "printing", events=[broke, Event("abandoned", "")]),
        StoredSection(("0/0_1",), "printing"),
    ]
    rec.document.outline = current_sections(StoredOutline(stored), rec.document.graphs)
    assert [section.abandoned for section in rec.document.outline] == [True, False]
    old = rec.document.compiles[0]
    assert (old.id, old.breaks, old.graphs) == (first.id, first.breaks, first.graphs)


def test_the_corpus_has_its_caches_and_times():
    compiles = fxviz.load(corpus() / "traces" / "cache_hit_miss.log").compiles
    assert [each.id for each in compiles] == ["0/0", "1/0"] * 3
    caches = [[(c.cache, c.outcome) for c in each.caches] for each in compiles[1::2]]
    assert [dict(each)["Inductor"] for each in caches] == ["miss", "hit", "miss"]
    assert all(c.reason for each in compiles for c in each.caches if c.outcome == "bypass")
    (compile,) = fxviz.load(corpus() / "traces" / "inductor_provenance_jit_log.txt").compiles
    assert (compile.seconds, compile.phases["Code generation"]) == (13.543227, 7.712571)


def test_a_failure_that_an_export_caught_is_none_and_a_strict_export_is_no_part_of_a_compile():
    class Trying(torch.nn.Module):
        def forward(self, x):
            with contextlib.suppress(RuntimeError):
                torch.fx.Interpreter(misfit).run(x)
            return x.cos()

    misfit, x = torch.fx.symbolic_trace(lambda x: x.view(7)), torch.ones(2)
    torch.compiler.reset()
    with fxviz.record() as rec:
        torch.compile(lambda x: x.sin(), backend="eager")(x)
        torch.export.export(Trying(), (x,))
        torch.export.export(torch.nn.Tanh(), (x,), strict=True)
    told = [(each.function, len(each.graphs), each.failures) for each in rec.document.compiles]
    strict = "Tanh.forward" if IS_TORCH_2_9 else "torch.export"
    assert told == [("<lambda>", 1, []), (strict, 1, [])]


def test_a_plain_export_that_has_a_compile_id_as_in_torch_2_16_is_still_one_export():
    class Misfit(torch.nn.Module):
        def forward(self, x):
            return x.sin() @ torch.ones(7, 2)

    context = torch._guards.CompileContext(torch._guards.CompileId(frame_id=99, frame_compile_id=0))
    with fxviz.record() as rec, torch._guards.compile_context(context), pytest.raises(RuntimeError):
        torch.export.export(Misfit(), (torch.ones(3),))
    (export,) = rec.document.compiles
    assert (export.id, export.function) == ("-", "torch.export")
    assert "test_reasons.py" in export.where
    assert export.failures[0].node.target == "aten.matmul.default"
