"""What a fix is said to save is what a real, second lowering saves."""

import json
import subprocess
import sys

import pytest
import torch
from models import Calls
from msgspec.structs import replace
from torch import nn
from torch.export import Dim, export

import fxviz
from fxviz.gate import difference


def exported(function, **options):
    return export(Calls(function), (torch.randn(4, 4),), **options)


def tangle(x):
    x = nn.functional.softplus(x + x).sigmoid()
    x = x.cumsum(0).erf() * x  # These two pay only together.
    x = (x.tan() * x.sinh()).sigmoid()  # So do these, side by side.
    return (x.atan() + x).atan().sigmoid().acos()


def recorded(program, lower):
    with fxviz.record(program) as rec:
        rec.step("lowered", lower(program))
    return rec.document


def test_fixes_are_ranked_by_what_they_save_and_named_as_the_user_wrote_them(lower):
    doc = recorded(exported(tangle), lower)
    expected = {"atan": 2, "softplus": 1, "cumsum + erf": 1, "tan + sinh": 1, "acos": 0}
    for report in (doc.delegation(), doc.delegation(0)):
        found = {fix.name: fix.partitions_saved for fix in report.fixes}
        assert found.keys() == expected.keys() and found["acos"] == 0
        assert report.fixes[0].partitions_saved == max(found.values())
    report = doc.delegation()
    assert next(f for f in report.fallbacks if "log1p" in f.op).origin == "softplus"
    assert next(f for f in report.fallbacks if "cumsum" in f.op).partitions_saved == 0
    assert "aten.softplus.default" in [f.op for f in doc.delegation(0).fallbacks]
    assert fxviz.load(lower(exported(tangle))).delegation().fixes[0].ops == report.fixes[0].ops
    for fix in report.fixes:
        program = exported(tangle)
        for node in program.graph.nodes:
            if node.op == "call_function" and node.target.__name__.split(".")[0] in fix.ops:
                node.target, node.args = torch.ops.aten.sigmoid.default, node.args[:1]
        again = fxviz.load(lower(program)).delegation().partitions
        assert (fix.name, fix.partitions_saved) == (fix.name, report.partitions - again)
        assert sum(len(merged) - 1 for merged in fix.merges) == fix.partitions_saved
    summary = doc[1].summary
    assert next(iter(summary)) == "Share delegated"
    for fix, query in zip(report.fixes, summary["Fallbacks to fix first"].queries, strict=True):
        assert doc[1].search(query) == fix.nodes


def test_an_op_between_fallbacks_would_add_a_partition(lower):
    report = fxviz.load(lower(exported(lambda x: (x + x).erf().cumsum(0).erf()))).delegation()
    assert {f.origin: f.partitions_saved for f in report.fallbacks} == {"erf": -1, "cumsum": -1}


@pytest.mark.parametrize(
    ("rows", "size"), [(Dim("rows", max=64), 2 * 64 * 4 * 4), (Dim.DYNAMIC, None)]
)
def test_symbolic_sizes_give_bytes_at_their_bound(lower, rows, size):
    program = exported(lambda x: (x + x).cumsum(0).sigmoid(), dynamic_shapes=({0: rows},))
    (fallback,) = fxviz.load(lower(program)).delegation().fallbacks
    assert (fallback.bytes, fallback.bytes_at_most) == (size, True)


@pytest.fixture(scope="module")
def files(lower, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    for name, middle in (("good", torch.tanh), ("bad", nn.functional.softplus)):
        program = exported(lambda x, middle=middle: middle(x + x).sigmoid())
        torch.export.save(program, folder / f"{name}.pt2")
        with fxviz.record(program) as rec:
            rec.step("lowered", edge := lower(program))
            rec.step("emitted", edge.to_executorch())
        rec.document.save(folder / f"{name}.fxviz")
    return folder


def diff(files, old, new, *flags):
    command = [sys.executable, "-m", "fxviz", "diff", files / old, files / new, *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_gate_fails_on_a_regression_with_a_status_of_its_own(files):
    done = diff(
        files,
        "good.fxviz",
        "bad.fxviz",
        "--fail-on",
        "fallbacks,partitions,memory,changes",
        "--json",
    )
    found = json.loads(done.stdout)
    (method,) = found["methods"]
    assert (done.returncode, found["failed"]) == (
        3,
        ["fallbacks", "partitions", "memory", "changes"],
    )
    assert method["old"]["partitions"] == 1 < method["new"]["partitions"]
    log1p = next(each for each in method["new_fallbacks"] if each["op"] == "log1p")
    assert log1p["origin"] == "softplus" and "no rule" in log1p["reasons"][0]
    done = diff(
        files, "bad.fxviz", "good.fxviz", "--fail-on", "fallbacks,partitions,memory", "--markdown"
    )
    assert done.returncode == 0 and "- fixed: `log1p`, from `softplus`, 1 -> 0" in done.stdout
    done = diff(files, "bad.fxviz", "bad.fxviz", "--fail-on", "changes", "-o", files / "a.html")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "no change")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("speed", "does not know 'speed'"),
        ("memory", "needs a memory plan"),
        ("fallbacks", "lowered"),
    ],
)
def test_a_gate_that_cannot_look_is_refused(files, word, message):
    done = diff(files, "good.pt2", "bad.pt2", "--fail-on", word)
    assert done.returncode == 1 and message in done.stderr and not done.stdout


def test_the_gate_reads_a_memory_plan_that_was_stored_only_as_text(files, tmp_path):
    doc = fxviz.load(files / "good.fxviz")
    summary = doc["emitted"].summary
    rows = (("arena 1", "1,024 B"), ("arena 2", "16 B"), ("peak, at add", "512 B"))
    summary["Memory plan"] = replace(summary["Memory plan"], rows=rows, figures=())
    doc.save(tmp_path / "early.fxviz")
    early, today = fxviz.load(tmp_path / "early.fxviz"), fxviz.load(files / "good.fxviz")
    found = difference(today, early, [], ["memory"])
    assert found.methods[0].new.planned_bytes == 1040 and found.failed == ["memory"]


def test_two_recordings_are_compared_at_their_last_stages(files):
    doc = fxviz.compare(files / "good.fxviz", files / "bad.fxviz")
    assert len(doc.graphs) == 6
    assert doc[-1].incoming.before.name == "good.fxviz: emitted"
