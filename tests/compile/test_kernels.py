"""Kernels and their times, against Inductor's code and maps and against the profiler's own sums."""

import copy
import gzip
import json
import re
from types import SimpleNamespace

import pytest
import torch
from driving import Viewer, expect
from oracle import corpus
from torch import nn
from torch._inductor.utils import run_and_get_code
from trace_logs import logged_to

import fxviz
from fxviz import FxvizError

pytestmark = pytest.mark.slow
CPP_KERNEL = "<built-in function kernel>"

needs_python_events = pytest.mark.skipif(
    torch.__version__ < "2.10", reason="In torch 2.9, only an exported profile has Python's calls."
)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, bias=False)
        self.first, self.second = nn.Linear(16, 16, bias=False), nn.Linear(16, 16, bias=False)

    def forward(self, x):
        x = self.conv(x).flatten(1).sin()
        x = x + self.first(x).cumsum(1)
        return self.second(x / x.sum(0)).tanh().sum()


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    """One training step: recorded, logged, and profiled by default and with Python's stacks."""
    folder = tmp_path_factory.mktemp("kernels")
    compiled, x = torch.compile(Residual()), torch.rand(3, 4, 4, 4)
    torch.compiler.reset()
    with fxviz.record(provenance=True) as rec, logged_to(folder / "trace.log"):
        _, codes = run_and_get_code(lambda: compiled(x).backward())
    profiles = {}
    for name, options in ("default", {}), ("full", {"with_stack": True, "record_shapes": True}):
        with torch.profiler.profile(**options) as profiles[name]:
            for _ in range(3):
                compiled(x).backward()
    profiles["full"].export_chrome_trace(str(folder / "profile.json"))
    return SimpleNamespace(
        doc=rec.document,
        codes=codes,
        log=folder / "trace.log",
        trace=folder / "profile.json",
        **profiles,
    )


@pytest.fixture
def doc(step):
    return copy.deepcopy(step.doc)


def lowered(doc):
    return [graph for graph in doc.graphs if "kernel" in graph.overlays]


def ops(graph):
    calls = (node for node in graph.nodes if node.op == "call_function")
    return [n for n in calls if not n.look.view and not re.search("getitem|reshape", n.target)]


def total(doc):
    return sum(node.values.get("time_ms", 0) for graph in doc.graphs for node in graph.walk())


def profilers_total(profile):
    """Of the events that a compiled graph's wrapper calls itself, in milliseconds."""

    def caller(event):
        parent = event.cpu_parent
        return caller(parent) if getattr(parent, "is_python_function", False) else parent

    return sum(
        event.cpu_time_total / 1000
        for event in profile.events()
        if event.name.startswith(("aten::", CPP_KERNEL))
        and (parent := caller(event))
        and parent.name.startswith("## Call CompiledFxGraph")
    )


def edited(step, tmp_path, change):
    trace = json.loads(step.trace.read_text())
    change(trace["traceEvents"])
    (tmp_path / "edited.json").write_text(json.dumps(trace))
    return tmp_path / "edited.json"


def test_every_op_of_both_directions_has_the_kernel_that_is_named_for_it(step):
    for graph, code in zip(lowered(step.doc), step.codes, strict=True):
        for node in ops(graph):
            name = node.values["kernel"].partition(":")[0]
            assert f"{name}(" in code
            if name.startswith("cpp_"):
                assert node.live.meta["original_aten"].__name__.split(".")[0] in name
                assert any(f"{name} = async_compile" in getattr(b, "text", "") for b in node.blocks)
            else:
                assert node.target.split(".")[1] in name.split(".")
    forward, backward = lowered(step.doc)
    assert "cumsum" in forward["cumsum"].values["kernel"]
    assert "extern_kernels.convolution" in forward["convolution"].values["kernel"]
    assert "convolution_backward" in backward["convolution_backward"].values["kernel"]


def test_each_product_has_its_own_call(step):
    for graph, code in zip(lowered(step.doc), step.codes, strict=True):
        products = graph.search('op:"mm"')
        assert len({n.values["kernel"] for n in products}) == code.count("extern_kernels.mm(") > 1
    first = lowered(step.doc)[0]["mm"]
    weight = first.graph[first.inputs[1]].inputs[0]
    assert weight in next(b.text for b in first.blocks if b.title.startswith("extern_kernels"))


@pytest.mark.parametrize("maps", [True, False])
def test_a_log_gives_the_kernels_that_the_scheduler_chose(step, tmp_path, maps):
    text = step.log.read_text()
    assert '"postToCppCode": {"' in text
    if not maps:
        text = text.replace("inductor_provenance_tracking_node_mappings", "other")
    (tmp_path / "trace.log").write_text(text)
    logged = lowered(fxviz.load(tmp_path / "trace.log"))
    for live, graph in zip(lowered(step.doc), logged, strict=True):
        assert {n.id: graph[n.id].values.get("kernel") for n in ops(live)} == {
            n.id: n.values["kernel"] for n in ops(live)
        }
    assert logged[0]["sin"].kernel.kind == ("C++" if maps else "≈ C++")


def test_inductors_reason_for_not_fusing_is_on_the_edge(step):
    graph = lowered(step.doc)[0]
    (note,) = (note for note in graph["sum_1"].notes if note.user)
    assert (note.user, note.title) == ("div", "not fused: no shared data")


@pytest.mark.parametrize("name", ["default", "full"])
def test_times_add_up_to_the_profilers_total(step, doc, name):
    for _ in range(2):
        doc.add_profile(getattr(step, name))
    assert total(doc) == pytest.approx(profilers_total(getattr(step, name)))
    cumsums = [e for e in getattr(step, name).events() if e.name == "aten::cumsum"]
    both = sum(n.values["time_ms"] for graph in lowered(doc) for n in graph.search("op:cumsum"))
    assert both == pytest.approx(sum(e.cpu_time_total for e in cumsums) / 1000)


@needs_python_events
def test_the_first_finding_of_a_profile_is_its_slowest_kernel(step, doc):
    doc.add_profile(step.full)
    timed = [node for graph in lowered(doc) for node in graph.search("has:time_ms")]
    slowest = max(timed, key=lambda node: node.values.get("time_ms", 0))
    found = next(finding for finding in doc.findings if finding.severity == "info")
    assert found.kind == "time" and slowest in found.nodes and slowest.kernel.name in found.title


def test_a_page_with_a_profile_opens_on_the_slowest_kernel(step, doc, browser, tmp_path):
    doc.add_profile(step.full)
    timed = [node for graph in lowered(doc) for node in graph.search("has:time_ms")]
    slowest = max(timed, key=lambda node: node.values.get("time_ms", 0))
    doc.save(path := tmp_path / "profile.html")
    with browser.new_page() as page:
        page.goto(path.as_uri())
        viewer = Viewer(page)
        assert viewer.state("store.main.shown.value.graph.entry.name") == slowest.graph.name
        assert viewer.state("store.view.value.group") == "kernel"
        assert viewer.selected == [slowest.id] and slowest.id in viewer.names("op")
        assert slowest.kernel.name in viewer.findings.inner_text()


@needs_python_events
def test_kernels_that_the_profiler_did_not_time_are_named_and_bounded(step, doc):
    doc.add_profile(step.default)
    graph = lowered(doc)[0]
    fused = graph.search("value:cpp_fused")
    assert not any("time_ms" in node.values for node in fused)
    assert any("time_at_most_ms" in node.values for node in fused)
    assert any("with_stack=True" in warning for warning in doc.warnings)
    doc.add_profile(step.full)
    assert doc.warnings == [] and "time_at_most_ms" not in graph.overlays


@needs_python_events
def test_the_slowest_kernel_says_when_part_of_its_time_is_a_bound():
    # Inductor copies this convolution's input into another layout, in a C++ kernel.
    compiled, x = torch.compile(nn.Conv2d(64, 64, 5, bias=False)), torch.rand(2, 64, 48, 48)
    torch.compiler.reset()
    with fxviz.record(provenance=True) as rec, torch.no_grad():
        compiled(x)
    for with_stack in (False, True):
        with torch.no_grad(), torch.profiler.profile(with_stack=with_stack) as profile:
            compiled(x)
        rec.document.add_profile(profile)
        (found,) = (each for each in rec.document.findings if each.kind == "time")
        (node,) = found.nodes
        assert "convolution" in node.target and node.values["time_ms"] > 0
        assert ("at most" in found.title) != with_stack


@needs_python_events
def test_a_trace_reads_like_its_profile_and_fits_a_log(step, doc, tmp_path):
    packed = tmp_path / "profile.json.gz"
    packed.write_bytes(gzip.compress(step.trace.read_bytes()))
    for each, path in (doc, step.trace), (fxviz.load(step.log), str(packed)):
        each.add_profile(path)
        assert total(each) == pytest.approx(profilers_total(step.full))
    doc.save(tmp_path / "step.fxviz")
    saved = fxviz.load(tmp_path / "step.fxviz")
    assert total(saved) == total(doc)
    assert lowered(saved)[0]["sin"].kernel == lowered(doc)[0]["sin"].kernel is not None


@needs_python_events
def test_kernels_that_have_their_names_in_a_profile_are_timed_by_them(step, doc, tmp_path):
    names = re.findall(r"^ +(cpp_\w+)\(", "".join(step.codes), re.MULTILINE) * 3

    def name(events):
        for event in sorted((e for e in events if e["name"] == CPP_KERNEL), key=lambda e: e["ts"]):
            event.update(name=f"graph_0_{names.pop(0)}", cat="cpu_op")

    doc.add_profile(edited(step, tmp_path, name))
    assert total(doc) == pytest.approx(profilers_total(step.full)) and not names


def with_another_key(runs):
    """Another program has another cache key, so only its calls can be compared."""
    for run in runs:
        run["name"] = "## Call CompiledFxGraph another ##"


def test_a_profile_of_another_program_is_refused(step, doc, tmp_path):
    def widen(events):
        with_another_key(e for e in events if e["name"].startswith("## Call"))
        for event in (event for event in events if event["name"] == "aten::mm"):
            event["args"]["Input Dims"] = [[64, 64], [64, 64]]

    x = torch.ones(3, 3)
    other = torch.compile(lambda x: x @ x)
    other(x)
    with torch.profiler.profile() as compiled:
        other(x)
    with torch.profiler.profile() as eager:
        x @ x
    doc.add_profile(step.full)
    for profile in compiled, eager, edited(step, tmp_path, widen):
        with pytest.raises(FxvizError, match="of another program"):
            doc.add_profile(profile)
    assert total(doc) == pytest.approx(profilers_total(step.full))


def test_a_profile_that_fits_in_part_says_how_much(step, doc, tmp_path):
    runs = []

    def spoil_backward(events):
        runs.extend(e for e in events if e["name"].startswith("## Call"))
        with_another_key(sorted(runs, key=lambda run: run["ts"])[1::2])
        for event in (e for e in events if e["name"] == "aten::convolution_backward"):
            event["name"] = "aten::sort"

    doc.add_profile(edited(step, tmp_path, spoil_backward))
    times = [run["dur"] for run in sorted(runs, key=lambda run: run["ts"])]
    assert f"{sum(times[::2]) / sum(times):.0%}" in doc.warnings[0]
    assert "1 of 2 graphs" in doc.warnings[1]
    assert ["time_ms" in graph.overlays for graph in lowered(doc)] == [True, False]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (None, "cannot be read"),
        (b'{"traceEvents": [{"ph"', "cut short"),
        (gzip.compress(b"[]" * 99, mtime=0)[:20], "cannot be read"),
        (b'{"a": 1}', "not a Chrome trace"),
        (b'[1, null, {"ph": "X", "name": 3, "ts": "soon"}]', "another program"),
    ],
)
def test_a_file_that_is_no_profile_is_refused(doc, tmp_path, data, words):
    if data:
        (tmp_path / "profile.json").write_bytes(data)
    with pytest.raises(FxvizError, match=words):
        doc.add_profile(tmp_path / "profile.json")


def test_other_wrong_arguments_are_refused(step, doc):
    with pytest.raises(FxvizError, match="not a profile"):
        doc.add_profile(3)
    with pytest.raises(FxvizError, match="no events"):
        doc.add_profile(torch.profiler.profile())
    eager = fxviz.load(nn.ReLU(), (torch.ones(1),))
    with pytest.raises(FxvizError, match="Inductor's kernels"):
        eager.add_profile(step.full)
    with pytest.raises(FxvizError, match="kernels to group by"):
        fxviz.show(eager, group="kernel")


def gpu_trace(path, names, launched):
    """As Kineto writes it: a launch on the host, joined to its kernel by a correlation id."""
    host = {"ph": "X", "pid": 7, "tid": 7}
    events = [host | {"name": "## Call CompiledFxGraph None ##", "ts": 0, "dur": 500}] * launched
    for n, name in enumerate(names, 1):
        ids = {"correlation": 100 + n, "External id": n}
        events += [
            host
            | {"cat": "cpu_op", "name": name, "ts": 20 * n, "dur": 9, "args": {"External id": n}},
            host
            | {
                "cat": "cuda_driver",
                "name": "cuLaunchKernel",
                "ts": 20 * n + 1,
                "dur": 5,
                "args": ids,
            },
            {"ph": "X", "cat": "kernel", "name": name, "ts": 1000 * n, "dur": 250 * n, "args": ids},
        ]
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def test_triton_kernels_of_a_log_have_their_ops_and_the_gpus_times(tmp_path):
    path = corpus() / "traces" / "simple.log"
    doc = fxviz.load(path)
    (graph,) = lowered(doc)
    names = re.findall(r"(triton_\w+)\.run\(", path.read_text())
    assert graph["inductor_random_default"].values["kernel"] == names[0]
    assert graph["erf"].values["kernel"] == graph["mul_4"].values["kernel"] == names[1]
    assert graph["baz"].values["kernel"] == "torch.ops.test.baz.default"
    assert any("erf(" in line for line in graph["erf"].kernel.lines)
    doc.add_profile(gpu_trace(tmp_path / "gpu.json", names, launched=False))
    assert [graph[id].values["time_ms"] for id in ("inductor_random_default", "mul_4")] == [
        0.25,
        0.5,
    ]
    assert total(doc) == 0.75


def test_a_run_on_a_gpu_is_timed_by_its_kernels_and_not_their_launches(tmp_path):
    doc = fxviz.load(corpus() / "traces" / "inductor_provenance_aot_debug_handle_log.txt")
    fused = ["addmm_relu_sigmoid_0", "mul_1", "addmm_gelu_2"]
    first, second, third = (f"triton_poi_fused_{name}" for name in fused)
    names = ["aten::mm", first, second, "aten::mm", third]
    doc.add_profile(gpu_trace(tmp_path / "gpu.json", names, launched=True))
    assert lowered(doc)[0].overlays["time_ms"].values == {
        id: 0.25 * n
        for n, id in enumerate(["mm_default_1", "sigmoid", "mul", "mm_default", "mul_3"], 1)
    }


def test_a_kernel_that_several_compiles_have_needs_to_be_told_which(tmp_path):
    doc = fxviz.load(corpus() / "traces" / "cache_hit_miss.log")
    graphs = lowered(doc)
    assert [g["flex_attention"].values["kernel"] for g in graphs] == ["triton_tem_fused_0"] * 3
    trace = gpu_trace(tmp_path / "gpu.json", ["triton_tem_fused_0"], launched=False)
    with pytest.raises(FxvizError, match="graph="):
        doc.add_profile(trace)
    doc.add_profile(trace, graph=graphs[1])
    assert total(doc) == graphs[1]["flex_attention"].values["time_ms"] == 0.25


def test_the_page_draws_kernels_with_their_code_and_reasons(step, browser, tmp_path):
    fxviz.show(step.doc, group="kernel").save(tmp_path / "step.html")
    with browser.new_context(viewport={"width": 1600, "height": 1400}, offline=True) as context:
        (page := context.new_page()).goto((tmp_path / "step.html").as_uri())
        viewer = Viewer(page)
        boxes = viewer.targets("toggle")
        calls = re.findall(r"\[Provenance debug handles\] (\S+)", step.codes[0])
        assert {"extern_kernels.mm", "cpp_fused_"} <= {
            start for box in boxes for start in re.findall(r"^(?:cpp_fused_|[\w.]+mm)", box["name"])
        }
        (sine,) = (b for b in boxes if any("sin(" in row["name"] for row in b["face"]["rows"]))
        page.mouse.click(sine["x"] + 30, sine["y"] + 42)
        expect(viewer.inspector.locator("pre").first).to_contain_text("async_compile")
        assert lowered(step.doc)[0][viewer.selected[0]].kernel.name in calls
        viewer.find("sum_1")
        assert "not fused: no shared data" in viewer.target("op", "sum_1")["labels"][0]
        fxviz.show(step.doc, stage="0/0 aot_forward_graph").save(tmp_path / "forward.html")
        page.goto((tmp_path / "forward.html").as_uri())
        viewer = Viewer(page)
        peak = step.doc["0/0 aot_forward_graph"].memory().node.id
        viewer.open_tables()
        expect(viewer.inspector).to_contain_text("live_bytes")
        viewer.inspector.get_by_text("Peak:").get_by_text(peak).click()
        assert viewer.selected == [peak]


def test_kernels_of_branches_have_their_own_ops_and_no_guessed_times():
    def choose(x):
        return torch.cond(x.sum() > 0, lambda x: x @ x, lambda x: x @ x @ x, (x,))

    compiled, x = torch.compile(choose), torch.ones(4, 4)
    torch.compiler.reset()
    with fxviz.record(provenance=True) as rec:
        compiled(x)
    with torch.profiler.profile() as profile:
        compiled(x)
    (graph,) = lowered(doc := rec.document)
    assert "fused_gt_sum" in graph["gt"].values["kernel"]
    assert len({node.values["kernel"] for node in graph.search('op:"mm"')}) == 3
    doc.add_profile(profile)
    assert total(doc) == 0 and "branches" in doc.warnings[0]
