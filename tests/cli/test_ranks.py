"""Real jobs of two gloo processes on this machine, started by torchrun and by mp.spawn."""

import os
import socket
import subprocess
import sys

import pytest
import torch

import fxviz

pytestmark = pytest.mark.slow
START = """\
import os, pathlib, signal, sys, time
import torch
import torch.distributed as dist

def say(*words):
    # In one write, or the ranks' words would be mixed.
    print(" ".join(map(str, words)) + os.linesep, end="")

def join(rank):
    store = pathlib.Path("store").absolute().as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
"""
HANGS = f"""{START}
def embed(x):
    return x.relu()

def step(x, is_first):
    y = x.sin()
    dist.all_reduce(y)
    if is_first:
        dist.all_reduce(y)  # Only here.
    return y + 1

def announcing(module, inputs):
    run = torch._dynamo.lookup_backend("aot_eager")(module, inputs)
    return lambda *args: (pathlib.Path(f"running{{rank}}").touch(), run(*args))[1]

join(rank := int(os.environ["RANK"]))
say("arguments", sys.argv[1:], __name__)
for size in (4, 4 + rank):
    torch.compile(embed, backend="aot_eager")(torch.ones(size))
torch.compile(step, backend=announcing)(torch.ones(4), rank == 0)
# Rank 0 now waits for ever, so stop the launcher as a scheduler would.
os.kill(os.getppid(), signal.SIGTERM)
time.sleep(100)
"""
AGREES = f"""{START}
def step(x, rank):
    y = x.cos() * (rank + 2)
    dist.all_reduce(y)
    return y[rank]

def faulty(module, inputs):
    return lambda *args: [each + dist.get_rank() for each in module(*args)]

def main(rank):
    join(rank)
    loader = torch.utils.data.DataLoader(
        [torch.zeros(4)], num_workers=1, multiprocessing_context="fork"
    )
    for batch in loader:
        total = torch.compile(step, backend="aot_eager")(batch[0], rank)
    torch.compile(lambda x: x.exp(), backend=faulty)(torch.ones(2))
    say("rank", rank, total.item(), getattr(sys, "is_customised", False))
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""


def run_job(folder, script, *command):
    (folder / "job.py").write_text(script)
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text("import sys; sys.is_customised = True")
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.getenv("PYTHONPATH")]))
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": loopback, "TORCH_TRACE": str(folder / "logs")}
    done = subprocess.run(
        [sys.executable, "-m", "fxviz", command[0], "-o", "job.fxviz", *command[1:]],
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert (folder / "job.fxviz").exists(), done.stderr
    return done, folder


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = ["run", "torchrun", *options, "--local-addr=127.0.0.1", "job.py", "-m", "x"]
    return run_job(tmp_path_factory.mktemp("hung"), HANGS, *command)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("checked"), AGREES, "check", "job.py")


def about_ranks(path):
    return [each for each in fxviz.load(path).findings if each.kind == "ranks"]


def line_of(text):
    return next(n for n, line in enumerate(HANGS.splitlines(), 1) if text in line)


@pytest.mark.parametrize("source", ["job.fxviz", "logs"])
def test_the_rank_that_skips_a_collective_and_the_one_that_recompiles_are_named(hung, source):
    skip, recompile = about_ranks(hung[1] / source)
    assert (skip.severity, skip.source.line) == ("error", line_of("# Only here."))
    assert skip.title.startswith("Rank 1 skips the collective all_reduce")
    assert "all_reduce" in skip.nodes[0].target and skip.graph.path[0] == "rank 0"
    assert recompile.title.startswith("Rank 1 recompiles embed") and "4 to 5" in recompile.title
    assert (recompile.severity, recompile.source.line) == ("warning", line_of("x.relu()"))
    assert "recompile" not in [each.kind for each in fxviz.load(hung[1] / source).findings]


def test_ranks_of_torchrun_get_their_arguments_and_are_kept_when_stopped(hung):
    done, folder = hung
    assert done.returncode and done.stdout.count("arguments ['-m', 'x'] __main__") == 2
    assert "Rank 1 skips" in done.stderr
    assert "Rank 0 was stopped." in fxviz.load(folder / "job.fxviz").warnings


def test_a_file_without_source_still_names_the_rank(hung, tmp_path):
    fxviz.load(hung[1] / "logs").save(tmp_path / "shared.fxviz", source=False)
    skip, _ = about_ranks(tmp_path / "shared.fxviz")
    assert skip.title.startswith("Rank 1 skips") and skip.source is None


def test_spawned_ranks_that_agree_run_as_usual_and_give_no_finding(checked):
    done, folder = checked
    lines = done.stdout.splitlines()
    if torch.__version__ < "2.10":  # Its Gloo prints each connection.
        lines = [line for line in lines if line.startswith("rank ")]
    assert sorted(lines) == ["rank 0 5.0 True", "rank 1 5.0 True"]
    compiles = fxviz.load(folder / "job.fxviz").compiles
    assert [each.rank for each in compiles] == [0, 0, 1, 1]
    assert about_ranks(folder / "job.fxviz") == []


def test_each_ranks_verdict_reaches_the_page_and_the_exit_status(checked):
    done, folder = checked
    assert done.returncode == 3 and "4 checks: 1 wrong, 3 ok" in done.stderr, done.stderr
    assert "<lambda> on rank 1" in done.stderr.rpartition("The compile of")[2]
    first = fxviz.load(folder / "job.fxviz").findings[0]
    assert (first.kind, first.severity) == ("numbers", "error")
    assert first.title.startswith("Rank 1: ")
