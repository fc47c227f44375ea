"""Runs work in a process of its own, in our environment or the peers', with a cap."""

import importlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .figures import Capped, Failed, Figure
from .places import PEERS_PYTHON, ROOT

# For work that includes imports and exports, which are no part of any figure.
PREPARATION_CAP = 180


@dataclass(frozen=True)
class Finished:
    output: str
    time: Figure
    memory: Figure


def run(command: Sequence[str | Path], cap: float) -> Finished:
    """The output, wall time and peak resident memory of a whole process."""
    with subprocess.Popen(
        [sys.executable, "-m", f"{__package__}.stopwatch", *command],
        cwd=ROOT,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=cap)
        except subprocess.TimeoutExpired:
            raise Capped(f"still running after {cap:g} s") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise Failed(errors.strip().rpartition("\n")[2] or f"exit code {process.returncode}")
    output, _, last = output.rstrip().rpartition("\n")
    seconds, peak = map(float, last.split())
    return Finished(output, Figure(seconds), Figure(peak, "B"))


def call(
    function: Callable[..., Any],
    *arguments: Any,
    python: str | Path = sys.executable,
    cap: float = PREPARATION_CAP,
) -> Any:
    """Calls a module's function in a new process. Arguments and result travel as JSON."""
    request = json.dumps([function.__module__, function.__name__, arguments], default=str)
    output = run([python, "-m", __name__, request], cap).output
    return json.loads(output.rstrip().rpartition("\n")[2])


def call_peer(function: Callable[..., Any], *arguments: Any, cap: float = PREPARATION_CAP) -> Any:
    return call(function, *arguments, python=PEERS_PYTHON, cap=cap)


if __name__ == "__main__":
    module, name, given = json.loads(sys.argv[1])
    print("\n" + json.dumps(getattr(importlib.import_module(module), name)(*given)))
