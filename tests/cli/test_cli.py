"""The `fxviz` command, as whole processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import models
import networkx
import pytest
import torch

import fxviz

pytestmark = pytest.mark.slow


def run(*arguments, **environment):
    quiet = {
        k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    }
    command = [sys.executable, "-m", "fxviz", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=quiet | environment)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    model, inputs = models.small()
    program = torch.export.export(model, inputs)
    torch.export.save(program, folder / "a.pt2")
    torch.export.save(program.run_decompositions(), folder / "b.pt2")
    (folder / "a.pt2").rename(folder / "a.data")
    torch.save(model.state_dict(), folder / "zipped.pt2")
    torch.save(model.state_dict(), folder / "legacy.pt", _use_new_zipfile_serialization=False)
    # torch 2.16 has no public way to make one, though users still have such files.
    torch.jit._trace.trace(model.fc, inputs).save(folder / "script.pt")
    (folder / "model.onnx").write_bytes(b"\x08\x08\x12\x07pytorch\x1a\x052.9.1:")
    (folder / "pointer.pte").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"
    )
    (folder / "empty.pt2").touch()
    return folder


def test_with_no_browser_it_prints_the_pages_path(folder, tmp_path):
    done = run(folder / "a.data", TMPDIR=str(tmp_path))
    assert "data-fxviz-state" in Path(done.stdout.strip()).read_text()


def test_it_writes_by_suffix_and_compares(folder, tmp_path):
    assert run(folder / "a.data", "-o", tmp_path / "a.fxviz", "--no-source").returncode == 0
    assert fxviz.load(tmp_path / "a.fxviz").graphs[0]["linear"].source == []
    done = run("diff", folder / "a.data", folder / "b.pt2", "-o", tmp_path / "diff.fxviz")
    assert "linear -> permute, addmm" in done.stdout
    assert len(fxviz.load(tmp_path / "diff.fxviz").changes) == 1


def test_a_summary_is_tables_or_json(folder):
    (graph,) = json.loads(run("summary", folder / "a.data", "--json").stdout)["graphs"]
    assert graph["ops"]["aten.linear.default"] == 2
    sample = Path(__file__).parents[1] / "samples" / "format-1.fxviz"
    assert "Fallbacks to fix first" in run("summary", sample, "--all").stdout


def test_markup_and_escapes_stay_text_in_the_terminal(tmp_path):
    fxviz.load(networkx.DiGraph([("[red]a\x1b[2J", "b")])).save(tmp_path / "a.fxviz")
    printed = run("summary", tmp_path / "a.fxviz").stdout
    assert "[red]a" in printed and "\x1b" not in printed


def test_help_and_version():
    assert run("--version").stdout == f"fxviz {fxviz.__version__}\n"
    assert "summary" in run("--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["zipped.pt2"], "is a checkpoint"),
        (["legacy.pt"], "is a checkpoint"),
        (["script.pt"], "is a TorchScript file"),
        (["model.onnx"], "is an ONNX model"),
        (["pointer.pte"], "git lfs pull"),
        (["empty.pt2"], "is empty"),
        (["missing"], "does not exist"),
        (["a.data", "--etdump", "x"], "after to_executorch()"),
        (["a.data", "--colour"], "No such option"),
    ],
)
def test_bad_input_is_one_line_and_a_failure(folder, arguments, message):
    done = run(folder / arguments[0], *arguments[1:])
    assert done.returncode != 0 and done.stdout == ""
    assert message in done.stderr and done.stderr.count("\n") == 1
