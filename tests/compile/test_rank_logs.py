"""Ranks compared from logs that are written here, each with one planted difference or none."""

import json

import pytest
from oracle import corpus

import fxviz

SUM, MAX = "all_reduce(x, 'sum', '{}')", "all_reduce(x, 'max', '{}')"
GATHER = "all_gather_into_tensor(x, 4, '{}')"
RECOMPILE = "0/0: tensor 'x' size mismatch at index 0. expected 4, actual 5"


def compiled(calls=(SUM, GATHER), name="step", size=4, group=0, cache="miss", **more):
    return dict(calls=calls, name=name, size=size, group=group, cache=cache, **more)


def records(rank, number, each):
    def record(metadata, payload=""):
        ids = {"rank": rank, "frame_id": number, "frame_compile_id": 0, "attempt": 0}
        if "recompiles" in each:
            ids |= {"frame_id": 0, "frame_compile_id": number}
        lines = "".join(f"\t{line}\n" for line in payload.splitlines())
        text = json.dumps(metadata | ids | ({"has_payload": ""} if payload else {}))
        return f"V0102 03:04:05.{rank:06} {rank + 9} torch/log.py:1] {text}\n{lines}"

    value = f'"f32[{each["size"]}][1]cuda:{rank}"'
    lines = ["class GraphModule(torch.nn.Module):", f"    def forward(self, x: {value}):"]
    lines += ["        # File: net.py:3 in step, code: y = x + rank"]
    lines += [f"        y: {value} = x + {rank}"]
    for index, call in enumerate(each["calls"]):
        call = call.format(each["group"])
        lines += [f"        # File: net.py:{10 + index} in step, code: communicate()"]
        lines += [f"        c{index}: {value} = torch.ops._c10d_functional.{call}"]
    stack = [{"line": 1, "name": each["name"], "filename": "net.py"}]
    if "recompiles" in each:
        yield record({"artifact": {"name": "recompile_reasons"}}, each["recompiles"])
    yield record({"dynamo_start": {"stack": stack}})
    if "breaks" in each:
        yield record({"artifact": {"name": "dynamo_graph_break_reason"}}, each["breaks"])
    if not each.get("is_eager"):
        yield record({"dynamo_output_graph": {}}, "\n".join([*lines, "        return (y,)"]))
    yield record({"artifact": {"name": f"fx_graph_cache_{each['cache']}"}}, "{}")
    yield record({"compilation_metrics": {"entire_frame_compile_time_s": 1 + rank}})


@pytest.fixture
def job(tmp_path):
    def load(*ranks, says=None):
        for rank, compiles in enumerate(ranks):
            logged = rank if says is None else says
            text = (line for n, each in enumerate(compiles) for line in records(logged, n, each))
            (tmp_path / f"trace_rank_{rank}.log").write_text("".join(text))
        doc = fxviz.load(tmp_path)
        return doc, [each for each in doc.findings if each.kind == "ranks"]

    return load


def test_devices_constants_times_and_subgroups_may_differ_and_no_graph_is_parsed(job):
    doc, found = job(*([compiled(group=1 + rank // 2)] for rank in range(4)))
    assert found == [] and not any(graph.loaded for graph in doc.graphs)


def test_real_ranks_that_agree_give_no_finding():
    doc = fxviz.load(corpus() / "traces" / "multi_rank_messy_input")
    assert {each.rank for each in doc.compiles} == {0, 1}
    assert not [each for each in doc.findings if each.kind == "ranks"]


@pytest.mark.parametrize(
    ("odd", "severity", "says", "line"),
    [
        (compiled([GATHER, SUM]), "error", "calls collectives in another order in step", 10),
        (compiled([SUM]), "error", "skips the collective all_gather_into_tensor of f32[4]", 11),
        (compiled([MAX, GATHER]), "error", "calls all_reduce (max) of f32[4] in step", 10),
        (compiled(size=5), "error", "calls all_reduce (sum) of f32[5] in step", 10),
        (compiled(cache="hit"), "warning", "has a hit in Inductor's cache for step", 1),
    ],
)
def test_the_odd_rank_is_named_and_only_one_graph_of_the_rest_is_parsed(
    job, odd, severity, says, line
):
    doc, (found,) = job(*([odd if rank == 5 else compiled()] for rank in range(8)))
    assert found.title.startswith(f"Rank 5 {says}") and "the other 7 ranks" in found.title
    assert (found.severity, found.source.line) == (severity, line)
    assert sum(graph.loaded for graph in doc.graphs) <= 2


def test_ranks_with_one_difference_share_a_finding(job):
    _, (found,) = job(*([compiled([], size=6 if rank in (1, 4) else 4)] for rank in range(6)))
    assert found.title.startswith("Ranks 1 and 4 have f32[6] for x in step")
    assert (found.severity, found.source.line) == ("warning", 3)


def test_a_rank_that_only_the_files_name_gives_is_told_apart(job):
    _, (found,) = job([compiled()], [compiled()], [compiled([SUM])], says=0)
    assert found.title.startswith("Rank 2 skips")


def test_a_difference_in_a_cache_does_not_hide_a_later_hang(job):
    first = compiled([], "embed")
    _, found = job([first, compiled()], [first | {"cache": "hit"}, compiled([SUM])])
    assert [each.severity for each in found] == ["error", "warning"]


@pytest.mark.parametrize(
    "odd",
    [
        [compiled([SUM], breaks="print"), compiled([GATHER], "torch_dynamo_resume_in_step_at_4")],
        [compiled(breaks="print in a loop", is_eager=True)],
    ],
    ids=["split", "eager"],
)
def test_a_graph_break_on_one_rank_is_no_hang(job, odd):
    doc, _ = job(odd, [compiled()], [compiled()])
    (found,) = [each for each in doc.findings if each.severity != "info"]
    assert found.severity == "warning" and found.title.startswith("Rank 0 has a graph break")
    assert found.detail.count("print") == 1


@pytest.mark.parametrize(
    ("odd", "kind"), [({1}, "ranks"), ({1, 2}, "ranks"), (range(5), "recompile")]
)
def test_a_recompile_is_one_finding_however_many_ranks_make_it(job, odd, kind):
    again = [compiled([], recompiles=RECOMPILE)]
    doc, _ = job(*([compiled([])] + again * (rank in odd) for rank in range(5)))
    (found,) = [each for each in doc.findings if each.severity != "info"]
    assert found.kind == kind and "4 to 5" in found.title and "mark_dynamic" in found.advice


def test_stages_of_a_pipeline_may_have_collectives_of_their_own(job):
    stages = [compiled([SUM], group=1)], [compiled([SUM, GATHER], group=2)]
    _, found = job(stages[0], stages[0], stages[1], stages[1])
    assert [each.severity for each in found] == ["info"]
