"""`fxviz diff` on two recordings of torch.compile, and on two stored verdicts."""

import json
import runpy

import pytest
import torch
from oracle import corpus

import fxviz
from fxviz.cli.diff import diff

SCRIPT = """\
import torch
{padding}
def step(x):
    x = x.sin()
    torch._dynamo.graph_break()
    x = x.cos()
    {line}
    return x + 1

for size in {sizes}:
    torch.compile(step, backend="eager")(torch.ones(size))
"""


def recorded(path, padding="", line="pass", sizes=(4,)):
    script = path.with_suffix(".py")
    script.write_text(SCRIPT.format(padding=padding, line=line, sizes=sizes))
    torch.compiler.reset()
    with fxviz.record() as rec:
        runpy.run_path(str(script))
    rec.document.save(path)
    return str(path)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        "old": recorded(folder / "old.fxviz"),
        "moved": recorded(folder / "moved.fxviz", "\n" * 7),
        "breaks": recorded(folder / "breaks.fxviz", "\n", "print(end='')"),
        "recompiles": recorded(folder / "recompiles.fxviz", sizes=(4, 8)),
    }


def gate(capsys, old, new, words="breaks,recompiles"):
    capsys.readouterr()
    status = diff(old, new, fail_on=[words], json=True)
    return status, json.loads(capsys.readouterr().out)


def test_a_line_that_only_moved_is_no_new_break(runs, capsys):
    status, found = gate(capsys, runs["old"], runs["moved"])
    assert (status, found["trace"]["new"]["breaks"], found["trace"]["mended_breaks"]) == (0, 1, [])


@pytest.mark.parametrize("word", ["breaks", "recompiles"])
def test_a_new_break_or_recompile_fails_and_a_mended_one_passes(runs, capsys, word):
    status, found = gate(capsys, runs["old"], runs[word])
    assert (status, found["failed"]) == (3, [word])
    status, back = gate(capsys, runs[word], runs["old"])
    assert status == 0 and back["trace"][f"mended_{word}"] == found["trace"][f"new_{word}"]


def test_the_report_leads_with_the_new_break_and_its_line(runs, capsys):
    diff(runs["old"], runs["breaks"], markdown=True)
    first = capsys.readouterr().out.splitlines()[0]
    assert "new graph break" in first and "breaks.py:8" in first and "print" in first


def test_a_file_without_source_has_the_same_breaks(runs, capsys, tmp_path):
    fxviz.load(runs["breaks"]).save(shared := tmp_path / "shared.fxviz", source=False)
    assert gate(capsys, str(shared), runs["breaks"])[0] == 0
    assert gate(capsys, runs["old"], str(shared))[0] == 3


def test_changed_kernels_are_listed(capsys):
    old, new = (str(corpus() / "traces" / name) for name in ("simple.log", "artifacts.log"))
    assert gate(capsys, old, old)[1]["trace"]["kernels"] == []
    trace = gate(capsys, old, new)[1]["trace"]
    gained = sum(each["new"] - each["old"] for each in trace["kernels"])
    assert trace["kernels"] and gained == trace["new"]["kernels"] - trace["old"]["kernels"]


def test_numbers_fails_if_the_stored_verdict_got_worse(runs, capsys, tmp_path):
    def saved(name, after):
        graphs = (torch.fx.symbolic_trace(each) for each in (lambda x: x.sin(), after))
        doc = fxviz.compare(*graphs)
        doc.run(torch.ones(3))
        doc.save(path := tmp_path / f"{name}.fxviz")
        return str(path)

    right, wrong = saved("right", lambda x: x.sin() + 0), saved("wrong", lambda x: x.cos())
    worse = saved("worse", lambda x: x.cos() + 9)
    pairs = [(right, right), (right, wrong), (wrong, wrong), (wrong, right), (wrong, worse)]
    assert [gate(capsys, *pair, "numbers")[0] for pair in pairs] == [0, 3, 0, 0, 3]
    for word, needs in (("numbers", "a verdict in both"), ("breaks", "compiles in both")):
        with pytest.raises(fxviz.FxvizError, match=needs):
            diff(right, runs["old"], fail_on=[word], json=True)
