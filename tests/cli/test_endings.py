"""`fxviz run` on scripts that die, are signalled, or drop their models."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

import fxviz

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="It sends POSIX signals."),
]
NO_CORE = "import os, resource, signal, sys\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"


def start(folder, script, *options):
    (folder / "script.py").write_text(NO_CORE + script)
    return subprocess.Popen(
        [sys.executable, "-m", "fxviz", "run", *(options or ["-o", "out.fxviz"]), "script.py"],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(folder)},
        start_new_session=True,
        # A shell starts a background job, such as this test run, with Ctrl+C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    out, err = process.communicate(timeout=300)
    return process.returncode, out, err


PASSES = """\
import torch
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager

def swap(gm):
    next(n for n in gm.graph.nodes if n.target is torch.relu).target = torch.sigmoid
    return PassResult(gm, True)

def rest(gm):
    return PassResult(gm, False)

def last(gm):
    {}

PassManager([swap, rest, last])(torch.fx.symbolic_trace(lambda x: torch.relu(x) + 1))
"""


@pytest.mark.parametrize(
    ("death", "status", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", -signal.SIGSEGV, "SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGKILL)", -9, "SIGKILL"),
        ("os._exit(5)", 5, "status 5"),
    ],
)
def test_a_death_inside_a_pass_keeps_the_stages_and_names_the_pass(tmp_path, death, status, words):
    ended, _, err = finish(start(tmp_path, PASSES.format(death)))
    assert ended == status
    doc = fxviz.load(tmp_path / "out.fxviz")
    assert [graph.name for graph in doc] == ["original", "swap", "last (failed)"]
    assert doc.changes[0].counts() == {"kept": 3, "modified": 1}
    assert [each.name for each in doc["swap"].made_by.idle_after] == ["rest"]
    (ending,) = doc.warnings
    assert words in ending and "while last was running" in ending and ending in err
    assert words in doc["last (failed)"].made_by.error
    assert not list(tmp_path.glob("fxviz-run-*"))


COMPILES = """\
import torch
from torch._inductor import config

def swap(graph):
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)
    node.target = torch.ops.aten.cos.default

torch.compile(lambda x: x.exp(), backend="eager")(torch.ones(2))
config.post_grad_custom_pre_pass = swap
config.post_grad_custom_post_pass = lambda graph: os.abort()
torch.compile(lambda x: x.sin())(torch.ones(2))
"""


def test_an_abort_inside_inductor_keeps_every_compile_and_opens_on_the_pass(tmp_path):
    assert finish(start(tmp_path, COMPILES, "-o", "out.html"))[0] == -signal.SIGABRT
    page = (tmp_path / "out.html").read_text()
    manifest, options = (
        json.loads(re.search(rf'id="fxviz-{name}"[^>]*>(.*?)</script>', page)[1])
        for name in ("manifest", "options")
    )
    names = [graph["name"] for graph in manifest["graphs"]]
    assert {"0/0 dynamo_output_graph", "1/0 post_grad_custom_pre_pass: swap"} <= set(names)
    assert options["stage"] == "post_grad_custom_post_pass: <lambda> (failed)"
    (ending,) = manifest["warnings"]
    assert "SIGABRT" in ending


def test_a_signal_to_the_command_ends_the_script_and_keeps_its_page(tmp_path):
    process = start(tmp_path, PASSES.format("print(flush=True); signal.pause()"))
    process.stdout.readline()
    process.terminate()
    assert finish(process)[0] == -signal.SIGTERM
    assert "SIGTERM" in fxviz.load(tmp_path / "out.fxviz").warnings[0]


HANDLER = """\
signal.alarm(200)  # A lost signal then fails the test, and does not hang it.
signal.pthread_sigmask(signal.SIG_BLOCK, [{0}, signal.SIGUSR1])
print(flush=True)
while (number := signal.sigwait([{0}, signal.SIGUSR1])) != signal.SIGUSR1:
    print(int(number), flush=True)
"""


@pytest.mark.parametrize("number", [2, 15])
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_a_script_gets_each_signal_once(tmp_path, send, number):
    process = start(tmp_path, HANDLER.format(number))
    process.stdout.readline()
    getattr(os, send)(process.pid, number)
    assert process.stdout.readline() == f"{number}\n"
    # Signals are passed on in order, so a second copy would come before this one.
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.read() == ""
    assert finish(process)[0] == 0


@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_killing_the_command_leaves_no_script_and_no_older_page(tmp_path, send):
    (tmp_path / "out.fxviz").write_text("older")
    process = start(tmp_path, "print(flush=True); signal.pause()")
    process.stdout.readline()
    getattr(os, send)(process.pid, signal.SIGKILL)
    # The pipes close only once the script has ended too.
    assert finish(process)[0] == -signal.SIGKILL
    assert not (tmp_path / "out.fxviz").exists()


def test_an_older_page_outlasts_a_mistyped_command_and_an_input_is_refused(tmp_path):
    (tmp_path / "out.fxviz").write_text("older")
    for arguments in (["absent.py"], ["script.py", "--base=out.fxviz"]):
        assert finish(start(tmp_path, "", "-o", "out.fxviz", *arguments))[0] == 1
        assert (tmp_path / "out.fxviz").read_text() == "older"


DROPS = """\
import gc, torch
from torch.fx.passes.dialect.common.cse_pass import CSEPass
from torch.multiprocessing.reductions import StorageWeakRef

def unlifted(model, x):
    module = torch.export.export(model, (x,)).module()
    gc.collect()
    CSEPass()(module)

for work in (
    unlifted,
    unlifted,
    lambda model, x: CSEPass()(torch.fx.symbolic_trace(model)),
    lambda model, x: torch.compile(model, backend="aot_eager")(x).sum().backward(),
):
    torch.compiler.reset()  # In torch 2.16 each export uses up a frame's number.
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()), torch.ones(2, 4)
    held = [StorageWeakRef(each.untyped_storage()) for each in (model[0].weight, x)]
    work(model, x)
    del model, x
    gc.collect()
    print(all(each.expired() for each in held))
"""


def test_the_models_that_a_script_drops_are_freed_and_stay_apart(tmp_path):
    (tmp_path / "out.fxviz").touch(0o600)
    assert finish(start(tmp_path, DROPS))[:2] == (0, "True\n" * 4)
    doc = fxviz.load(tmp_path / "out.fxviz")
    firsts = [graph.name for graph in doc if not graph.incoming]
    assert firsts == ["export", "export (2)", "original", "0/0 dynamo_output_graph"]
    assert doc.warnings == []
    assert (tmp_path / "out.fxviz").stat().st_mode & 0o777 == 0o600
