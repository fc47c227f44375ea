"""Which earlier compile a recompile leads with, and which line it blames, live and from a log."""

import os
import subprocess
import sys

import pytest
import torch

import fxviz
from fxviz.compile.locations import whole_path

LIMITS = """
def clamp(x):
    if x.shape[0] > 3 and x.ndim:  # the floor
        x = x.neg()
    if (x.shape[0]) < 10:
        x = x.abs()
    return x

def narrow(x):
    y = x.exp()
    return y if x.shape[1] < 7 else -y
"""
PROGRAM = """
import torch, fxviz
from limits import clamp, narrow

def calls(function, *inputs, dynamic=False):
    compiled = torch.compile(function, backend="eager", dynamic=dynamic)
    for each in inputs:
        compiled(*each)

def over(x): return clamp(x)
def under(x): return clamp(x)
def square(x): return narrow(x)
def single(x): return narrow(x)
def mixed(x, y, flag): return (x + 1 if flag else x - 1), y.sin()
def ranged(x, y): return clamp(x), y.sin()
def limited(x, y): return x.cos(), y.sin()

ones, wide = torch.ones, torch.ones(2).double()
with fxviz.record() as rec:
    calls(over, [ones(5)], [ones(20)], dynamic=True)
    calls(under, [ones(5)], [ones(2)], dynamic=True)
    calls(square, [ones(3, 4)], [ones(9, 9)], dynamic=True)
    calls(single, [ones(3, 4)], [ones(3, 1)], dynamic=True)
    calls(mixed, [ones(2), ones(2), True], [ones(3), wide, False], [ones(2), ones(4), True])
    calls(ranged, [ones(5), ones(2)], [ones(20), ones(2, 2)], [ones(6), wide], dynamic=True)
    with torch._dynamo.config.patch(recompile_limit=2):
        calls(limited, [ones(2), ones(2)], [wide, ones(2)], [ones(2), ones(3)])
rec.document.save("live.fxviz")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recompiles") / "my models"
    folder.mkdir()
    (folder / "limits.py").write_text(LIMITS)
    (folder / "program.py").write_text(PROGRAM)
    env = os.environ | {"TORCH_TRACE": str(folder / "trace")}
    subprocess.run([sys.executable, "program.py"], cwd=folder, env=env, check=True)
    return folder


@pytest.fixture(scope="module", params=["live.fxviz", "trace"])
def compiles(folder, request):
    found = {}
    for each in fxviz.load(folder / request.param).compiles:
        found.setdefault(each.function, []).append(each)
    return found


@pytest.mark.parametrize(
    ("function", "new", "code"),
    [
        ("over", "20", "if (x.shape[0]) < 10:"),
        ("under", "2", "if x.shape[0] > 3 and x.ndim:  # the floor"),
        ("square", "9", "return y if x.shape[1] < 7 else -y"),
        ("single", "1", "y = x.exp()"),
    ],
)
def test_a_range_is_blamed_on_the_line_of_the_end_that_failed(
    compiles, folder, function, new, code
):
    if function == "single" and torch.__version__ < "2.10":
        pytest.skip("torch 2.9 places this guard in the caller.")
    (reason,) = compiles[function][1].recompile_reasons
    file, _, line = reason.where.rpartition(":")
    assert os.path.samefile(os.path.expanduser(file), folder / "limits.py")
    assert (reason.new, reason.code) == (new, code)
    assert LIMITS.split("\n")[int(line) - 1].strip() == code


@pytest.mark.parametrize(
    ("function", "subject"),
    [("mixed", "y.size()[0]"), ("ranged", "y.dtype"), ("limited", "y.size()[0]")],
)
def test_the_compile_that_differs_least_comes_first(compiles, function, subject):
    first, second, last = compiles[function]
    assert [each.against for each in last.recompile_reasons] == [first.id, second.id]
    nearest = last.recompile_reasons[0]
    assert nearest.subject == subject and f"recompile: {subject}" in str(last)
    if last.graphs:
        assert nearest.node.id == "l_y_" and nearest.change.before is first.graphs[0]


@pytest.mark.parametrize(
    ("short", "whole"),
    [
        ("net.py", "/srv/app/net.py"),
        ("ata/ann/m.py", "/data/ann/m.py"),
        (r"sers\ann\m.py", r"C:\Users\ann\m.py"),
        ("ome/ann/gone.py", "gone.py"),
    ],
)
def test_a_path_that_torch_cut_short_is_found_among_its_namesakes(short, whole):
    files = ["/srv/app/resnet.py", "/srv/app/lib/net.py", "/srv/app/net.py", "/data/ann/m.py"]
    files += [r"C:\Users\ann\m.py", "/srv/app/env/torch/_dynamo/convert_frame.py"]
    assert whole_path(short, files, "") == whole
