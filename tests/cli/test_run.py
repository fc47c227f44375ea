"""`fxviz run` on scripts that know nothing of fxviz. Plain Python is the reference."""

import json
import os
import py_compile
import re
import signal
import subprocess
import sys
import zipfile

import pytest

import fxviz

pytestmark = pytest.mark.slow
REPORT = """\
import atexit, os, pickle, sys, __main__
class Own: pass
print(__name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals()))
print(sys.argv, sys.path[0], vars(__main__) is globals(), "torch" in sys.modules, "é")
print(sys.stdin.read().upper())
print("to stderr", file=sys.stderr)
atexit.register(lambda: print(pickle.dumps(Own())))
sys.exit(7)
"""
NO_GRAPH = re.compile(r"fxviz: .* made no graph.*\n")


def python(folder, *arguments):
    quiet = {
        k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    }
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        input="typed",
        capture_output=True,
        text=True,
        env=quiet | {"TMPDIR": str(folder)},
    )


def run(folder, *arguments):
    return python(folder, "-m", "fxviz", "run", *arguments)


def same_as_python(folder, *arguments):
    plain, ours = python(folder, *arguments), run(folder, "-o", "out.html", *arguments)
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    assert NO_GRAPH.subn("", ours.stderr) == (plain.stderr, 1)
    assert not (folder / "out.html").exists()
    return ours


@pytest.mark.parametrize(
    "start",
    [
        ["tool/main.py"],
        ["-m", "tool.main"],
        ["-m", "tool"],
        ["tool"],
        ["tool.zip"],
        ["compiled.pyc"],
    ],
    ids=" ".join,
)
def test_a_script_cannot_tell_it_from_python(tmp_path, start):
    (tmp_path / "tool").mkdir()
    for name in ("main.py", "__main__.py"):
        (tmp_path / "tool" / name).write_text(REPORT, "utf-8-sig", newline="\r\n")
    py_compile.compile(tmp_path / "tool" / "main.py", tmp_path / "compiled.pyc")
    with zipfile.ZipFile(tmp_path / "tool.zip", "w") as archive:
        archive.writestr("__main__.py", REPORT)
    done = same_as_python(tmp_path, *start, "-o", "theirs", "--help", "--", "-m", "a b")
    assert done.returncode == 7 and "TYPED" in done.stdout


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("try:\n  1 / 0\nexcept Exception as e:\n  raise EOFError('why') from e", 1),
        ("def broken(:", 1),
        ("raise SystemExit('words')", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("import sys\nsys.excepthook = lambda *a: print(a[2].tb_lineno)\nraise OSError", 1),
        ("import sys, io\nsys.stdout.close()\nsys.stderr = io.StringIO()", 0),
        ("import os\nif os.fork(): os.wait()", 0),
    ],
)
def test_it_ends_as_python_does(tmp_path, code, status):
    (tmp_path / "script.py").write_text(code)
    assert same_as_python(tmp_path, "script.py").returncode == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "absent.py does not exist"),
        (["-m", "absent"], "no module 'absent'"),
        (["model.pt2"], "is not a Python script"),
        ([], "Name what to run"),
        (["-o", "out.png", "script.py"], "does not end in a suffix"),
        (["-o", "absent/out.html", "script.py"], "absent does not exist"),
        (["-o", "folder.html", "script.py"], "is a folder"),
    ],
)
def test_bad_input_is_refused_before_the_script_runs(tmp_path, arguments, message):
    (tmp_path / "script.py").write_text("print('ran')")
    (tmp_path / "model.pt2").write_bytes(b"PK\3\4\0\0")
    (tmp_path / "folder.html").mkdir()
    done = run(tmp_path, *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr and done.stderr.count("\n") == 1


CRASH = """\
import multiprocessing, os
os.environ["OMP_NUM_THREADS"] = "1"

def square(x):
    return x * x

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [2, 3]))
    import torch
    from torch.fx.passes.infra.pass_manager import PassManager
    print(torch.get_num_threads())
    os.chdir("elsewhere")

    def swap(gm):
        next(n for n in gm.graph.nodes if n.target is torch.relu).target = torch.sigmoid
        return torch.fx.passes.infra.pass_base.PassResult(gm, True)

    def explode(gm):
        next(n for n in gm.graph.nodes if n.target is torch.sigmoid).target = torch.tanh
        raise ValueError("no <good>")

    PassManager([swap, explode])(torch.fx.symbolic_trace(lambda x: torch.relu(x) + 1))
"""


def test_after_a_crash_the_page_opens_on_the_failing_pass(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "script.py").write_text(CRASH)
    plain, ours = python(tmp_path, "script.py"), run(tmp_path, "-o", "out.html", "script.py")
    assert (ours.returncode, ours.stdout) == (1, "[4, 9]\n1\n")
    assert ours.stderr.startswith(f"{plain.stderr}error: The pass explode failed with ValueError")
    page = (tmp_path / "out.html").read_text()
    manifest, options = (
        json.loads(re.search(rf'id="fxviz-{name}"[^>]*>(.*?)</script>', page)[1])
        for name in ("manifest", "options")
    )
    (made,) = (g["made_by"] for g in manifest["graphs"] if g["name"] == options["stage"])
    assert (made["name"], made["error"]) == ("explode", "ValueError: no <good>")


LOWER = """\
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
import torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).cumsum(0)

program = torch.export.export(Model(4, 4), (torch.ones(2, 4),))
to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
torch.compile(lambda x: x.sin(), backend="aot_eager")(torch.ones(2))
"""


def test_it_records_passes_fallbacks_and_compiles(tmp_path, lower):
    (tmp_path / "script.py").write_text(LOWER)
    done = run(tmp_path, "-o", "out.fxviz", "script.py")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    doc = fxviz.load(tmp_path / "out.fxviz")
    assert doc.warnings == []
    (fallback,) = doc.delegation().fallbacks
    assert "cumsum" in fallback.op and fallback.reasons
    assert "to_edge_transform_and_lower" in str(doc)
    (compile,) = doc.compiles
    assert any(graph.search("op:sin") for graph in compile.graphs)
