"""`TORCH_TRACE` logs: tlparse's own, small ones in each spelling, and damaged ones."""

import gzip
import hashlib
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fxviz import FxvizError, load
from fxviz.compile import logs
from fxviz.compile.builder import TraceBuilder
from fxviz.compile.logs import is_trace, read_trace
from fxviz.compile.report import compiles_of


def graph_text(op="relu", name="arg0_1"):
    return (
        "class <lambda>(torch.nn.Module):\n"
        f'    def forward(self, {name}: "f32[4][1]cpu"):\n'
        "        # File: model.py:3 in f, code: return é(x)\n"
        f'        {op}: "f32[4][1]cpu" = torch.ops.aten.{op}.default({name});  {name} = None\n'
        "\n"
        f"        return ({op},)\n"
    )


def record(key, payload=None, body=None, **fields):
    metadata = {key: body or {}, "frame_id": 0, "frame_compile_id": 0, "attempt": 0, **fields}
    lines = ""
    if payload is not None:
        metadata["has_payload"] = hashlib.md5(payload.encode()).hexdigest()
        lines = "".join(f"\t{line}\n" for line in payload.split("\n"))
    return f"V1206 15:18:15.925000 15 torch/_dynamo/x.py:12] {json.dumps(metadata)}\n{lines}"


def artifact(name, payload, **fields):
    return record("artifact", payload, {"name": name, "encoding": "string"}, **fields)


FIRST = record("dynamo_output_graph", graph_text("sin"))
SECOND = record("aot_inference_graph", graph_text("cos"))
THIRD = artifact("inductor_post_grad_graph", graph_text("tan"))
SMALL = FIRST + SECOND + THIRD


@pytest.fixture
def write(tmp_path):
    def write(data, name="trace.log"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return write


def ops(doc):
    return [node.id for graph in doc.graphs for node in graph if node.op == "call_function"]


@pytest.fixture(scope="module")
def corpus():
    if "FXVIZ_CORPUS" not in os.environ:
        pytest.skip("Set FXVIZ_CORPUS to a folder with tlparse's test logs.")
    return Path(os.environ["FXVIZ_CORPUS"])


def test_the_corpus_gives_the_graphs_that_tlparse_finds(corpus):
    for name, expected in json.loads((corpus / "expected-traces.json").read_text()).items():
        path = corpus / "traces" / name
        assert is_trace(path) == bool(expected["graphs"]), name
        if expected["graphs"]:
            graphs = load(path).graphs
            assert Counter(graph.kind for graph in graphs) == expected["graphs"], name
            calls = sum(n.target.startswith("aten.") for graph in graphs for n in graph.walk())
            assert calls == expected["aten_calls"], name


def test_a_folder_gives_each_rank_and_skips_other_files(corpus):
    doc = load(corpus / "traces" / "multi_rank_messy_input")
    assert [graph.path for graph in doc.graphs] == [("rank 0", "0/0")] * 3 + [("rank 1", "0/0")] * 3
    assert doc.warnings == []


def test_old_logs_say_what_they_can(corpus):
    old = load(corpus / "traces" / "artifacts.log")
    assert old.graphs[1].name == "0/0 aot_forward_graph (forward or inference)"
    assert "_dynamo" not in old.outline[0].where
    (failure,) = load(corpus / "traces" / "comp_failure.log").compiles[0].failures
    assert failure.kind == "failure" and "RuntimeError: broken backend" in failure.text
    (hit,) = load(corpus / "traces" / "cache_hit_miss.log").outline[1].accounts[1].events
    assert hit.kind == "cache hit" and "hides the post-grad graphs" in hit.text


@pytest.mark.parametrize("name", ["jit_log", "aot_debug_handle_log"])
def test_provenance_and_kernels_agree_with_the_maps(corpus, name):
    path = corpus / "traces" / f"inductor_provenance_{name}.txt"
    maps = json.loads(re.search(r'\t(\{"preToPost".*)', path.read_text())[1])
    change = load(path).changes[-1]
    assert change.before.kind == "after_pre_grad_graph"
    assert change.after.kind == "after_post_grad_graph"
    pairs = {(old, new) for new, olds in maps["postToPre"].items() for old in olds}
    assert set(change.provenance()) == pairs
    assert change.after.overlays["kernel"].values == {
        id: kernels[0] for id, kernels in maps["postToCppCode"].items()
    }
    names = {kernel.partition(":")[0] for kernel in maps["cppCodeToPost"]}
    for id, kernels in maps["postToCppCode"].items():
        blocks = {block.title: block.text for block in change.after[id].blocks}
        for kernel in kernels:
            assert {name for name in names if name in blocks[kernel]} == {kernel.partition(":")[0]}
            assert ("in_ptr0" in blocks[kernel] or "out_ptr0" in blocks[kernel]) == (
                "fused" in kernel
            )


def test_a_saved_activation_of_symbolic_size_has_a_formula(write):
    forward = graph_text("sin", "primals_1").replace("f32[4][1]", "f16[s7, 3][3, 1]")
    log = record("aot_forward_graph", forward)
    log += record("aot_backward_graph", graph_text("cos", "sin"))
    graph = load(write(log)).graphs[0]
    assert graph.name == "0/0 aot_forward_graph"
    assert graph["sin"].blocks[-1].rows[-1] == ("Bytes", "6 × s7")
    assert "saved_bytes" not in graph.overlays


def test_backward_joins_the_last_attempt_though_a_cache_hid_forward(write):
    backward = graph_text("cos", "tangents_1")
    log = record("dynamo_start")
    log += record("aot_forward_graph", graph_text("sin", "primals_1"), attempt=1)
    log += record("aot_backward_graph", backward, attempt=1)
    log += artifact("fx_graph_cache_hit", "{}", attempt=1)
    log += artifact("inductor_post_grad_graph", backward)
    (change,) = load(write(log)).changes
    assert change.before.name == "0/0_1 aot_backward_graph"
    assert change.after.name == "0/0_1 inductor_post_grad_graph (backward)"


def test_a_graph_is_known_by_its_payload(write):
    long = graph_text() + "        # more\n" * 1000
    log = artifact("new_name", long) + record("new_key", graph_text())
    log += artifact("fx_graph_runnable", graph_text()) + artifact("new_graph", "{}\n" * 9000)
    doc = load(write(log))
    assert [graph.kind for graph in doc.graphs] == ["new_name", "new_key"]
    assert doc.warnings == []


def prefixed(log, prefix):
    return [prefix + line for line in log.splitlines(keepends=True)]


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(SMALL.encode()),
        SMALL.replace("\n", "\r\n"),
        SMALL.replace("\n", "\r"),
        "\ufeff" + SMALL,
        SMALL.encode("utf-16"),
        SMALL.replace("V1206", "[rank3]:V1206"),
        "".join(prefixed(SMALL, "[default0]:")),
        SMALL.replace("\t\n        ", "\n        ").replace("\t\n\t", "\n\t"),
        SMALL.replace('] {"', '] {"novel": 1, "rank": null, "'),
    ],
    ids=["gzip", "crlf", "cr", "bom", "utf16", "rank", "torchrun", "trimmed", "fields"],
)
def test_other_spellings_of_a_log_lose_nothing(write, data):
    doc = load(write(data, "saved.dat"))
    assert ops(doc) == ["sin", "cos", "tan"]
    assert doc.warnings == []


def test_ranks_whose_lines_alternate_are_told_apart(write):
    pairs = zip(prefixed(FIRST, "[rank10]:"), prefixed(SECOND, "[rank2]:"), strict=True)
    doc = load(write("".join(a + b for a, b in pairs)))
    assert [graph.path[0] for graph in doc.graphs] == ["rank 2", "rank 10"]
    assert ops(doc) == ["cos", "sin"]


@pytest.mark.parametrize(
    ("second", "kept", "line", "says"),
    [
        ("NCCL WARN\n" + SECOND, "sin cos tan", 9, "no part of the trace"),
        (SECOND.replace("\t\n", "noise\n\t\n", 1), "sin cos tan", 14, "no part of the trace"),
        (SECOND.replace("cos", "exp"), "sin exp tan", 9, "checksum"),
        (SECOND.replace('"attempt":', '"attempt"'), "sin tan", 9, "damaged"),
        (SECOND[20:], "sin tan", 9, "damaged"),
        (SECOND.partition("\n")[0] + "\n", "sin tan", 9, "lost its text"),
    ],
    ids=["foreign", "foreign inside", "checksum", "json", "prefix", "payload"],
)
def test_damage_loses_only_what_is_damaged(write, second, kept, line, says):
    doc = load(write(FIRST + second + THIRD))
    assert ops(doc) == kept.split()
    (warning,) = doc.warnings
    assert warning.startswith(f"trace.log, line {line}: ") and says in warning


def test_a_truncated_log_or_gzip_keeps_its_start(write):
    doc = read_trace(write(SMALL[:-30]))
    assert ops(doc)[:2] == ["sin", "cos"]
    assert "line 17" in doc.warnings[0] and "cut short" in doc.warnings[0]
    doc = read_trace(write(gzip.compress(SMALL.encode(), 0)[:-60]))
    assert ops(doc)[:2] == ["sin", "cos"]
    assert "cannot be read" in doc.warnings[0]


def test_a_noisy_log_of_many_blocks_has_all_its_graphs_and_few_warnings(write):
    doc = read_trace(write(("noise\n" + SMALL).replace("\n", "\r\n") * 1000))
    assert len({graph.name for graph in doc.graphs}) == 3000
    assert doc.warnings[5:] == ["995 more problems in the log are not listed."]


def test_a_log_with_no_graphs_says_what_it_holds(write):
    failure = {"fail_type": "Unsupported", "fail_reason": "no such op", "co_name": "f"}
    log = record("chromium_event", "{}") * 2 + record("compilation_metrics", body=failure)
    with pytest.raises(FxvizError, match=r"(?s)2 chromium_event.*0/0 f failed: Unsupported: no"):
        load(write(log))


def test_graphs_are_parsed_only_when_used_and_outlive_the_log(write):
    path = write(SMALL)
    doc = load(path)
    path.unlink()
    assert doc.graphs[1]["cos"].target == "aten.cos.default"
    assert [graph.loaded for graph in doc.graphs] == [False, True, False]


def test_a_builder_gives_new_graphs_each_time():
    builder = TraceBuilder()
    assert builder.contents().graphs == []
    frame = {"frame_id": 0, "frame_compile_id": 1}
    builder.add({"str": ("model.py", 7)}, None)
    builder.add({"dynamo_start": {"stack": [{"filename": 7, "line": 2}]}, **frame}, None)
    builder.add({"dynamo_output_graph": {}, **frame}, graph_text())
    first, second = builder.contents(), builder.contents()
    assert first.outline[0].where == "model.py:2"
    assert first.graphs[0] is not second.graphs[0]
    assert ops(first) == ops(second) == ["relu"]


def test_only_a_slow_read_shows_progress(write, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    read_trace(write(SMALL))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(logs, "_QUIET_SECONDS", 0)
    read_trace(write(SMALL))
    assert "Reading trace.log" in capsys.readouterr().err


def test_reading_imports_no_torch(write):
    code = (
        "import sys, fxviz; fxviz.load(sys.argv[1]).graphs[0].nodes; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, write(SMALL)]).strip() == b"False"


def test_fuzzed_logs_give_contents_or_an_error_of_ours(write):
    maps = {"preToPost": {"sin": ["tan"]}, "postToCppCode": {"tan": ["k:1"]}}
    stack = {"stack": [{"line": 1, "name": "f", "filename": 0}]}
    seed = "".join(
        [
            record("str", body=["model.py", 0]),
            artifact("recompile_reasons", '["0/0: x == 2"]'),
            record("dynamo_start", body=stack, rank=0),
            artifact("dynamo_graph_break_reason", "Graph break in user code at m.py:1\nReason: r"),
            FIRST + artifact("after_pre_grad_graph", graph_text("sin")),
            record("aot_forward_graph", graph_text("sin")),
            record("aot_backward_graph", graph_text("cos", "sin")),
            THIRD + record("inductor_output_code", "k = async_compile.cpp('''x''')"),
            artifact("inductor_provenance_tracking_node_mappings", json.dumps(maps)),
            record("create_symbol", body={"source": "L['x']", "val": "3", **stack}),
            record("symbolic_shape_specialization", body={"sources": ["L['x']"], **stack}),
            record("dynamo_cpp_guards_str", "| +- EQUALS_MATCH: L['x'] == 3"),
            artifact("fx_graph_cache_bypass", '{"cache_bypass_reason": "r"}'),
            artifact("make_fx_fail_partial", graph_text("exp"), frame_id=None, **stack),
            record("missing_fake_kernel", body={"op": "aten.exp.default"}, frame_id=None),
            record("compilation_metrics", body={"fail_type": "E", "restart_reasons": ["r"]}),
        ]
    ).encode()
    values = [b"null", b"[]", b"{}", b"-1", b"1e999", b'"\\ud800"', b"[[1]]", b"true", b"9" * 5000]
    read = 0
    for number in range(600):
        rng, data = random.Random(number), seed
        for _ in range(rng.randint(1, 8)):
            if rng.random() < 0.5:
                start, end = rng.choice(list(re.finditer(rb'"\w+"|\d+|\{\}|$', data))).span()
                data = data[:start] + rng.choice(values) + data[end:]
            else:
                start = rng.randrange(len(data))
                data = data[:start] + rng.randbytes(2) + data[start + rng.choice([0, 1, 40, 400]) :]
        if number % 10 == 0:
            data = gzip.compress(data)
            data = data[: rng.randrange(len(data))] + rng.randbytes(9)
        try:
            doc = read_trace(write(data))
        except FxvizError:
            continue
        read += 1
        repr([ops(doc), [list(change.provenance()) for change in doc.changes]])
        " ".join([*(g.name for g in doc.graphs), *(s.title for s in doc.outline)]).encode()
        compiles_of(doc).report().text().encode()
    assert read > 400
