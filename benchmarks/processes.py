"""Runs work in a process of its own, in our environment or the peers', with a cap."""

import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .figures import Capped, Failed, Figure
from .places import PEERS_PYTHON, ROOT

# For work that includes imports and exports, which are no part of any figure.
PREPARATION_CAP = 180
# Without cached bytecode, a late import would add the time of compiling it to a figure.
_ENVIRONMENT = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}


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
        env=_ENVIRONMENT,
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


def _request(function: Callable[..., Any], arguments: Sequence[Any]) -> str:
    return json.dumps([function.__module__, function.__name__, arguments], default=str)


def call(
    function: Callable[..., Any],
    *arguments: Any,
    python: str | Path = sys.executable,
    cap: float = PREPARATION_CAP,
) -> Any:
    """Calls a module's function in a new process. Arguments and result travel as JSON."""
    output = run([python, "-m", __name__, _request(function, arguments)], cap).output
    return json.loads(output.rstrip().rpartition("\n")[2])


def call_peer(function: Callable[..., Any], *arguments: Any, cap: float = PREPARATION_CAP) -> Any:
    return call(function, *arguments, python=PEERS_PYTHON, cap=cap)


@contextlib.contextmanager
def resident(python: str | Path = sys.executable) -> Iterator[Callable[..., Any]]:
    """Yields a function like `call` whose process stays, so that its imports are paid for once."""

    def ask(function: Callable[..., Any], *arguments: Any) -> Any:
        print(_request(function, arguments), file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise Failed(f"{function.__module__}.{function.__name__} ended with the error above")
        return json.loads(answer)

    with subprocess.Popen(
        [python, "-m", __name__],
        cwd=ROOT,
        env=_ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield ask
        finally:
            process.kill()


if __name__ == "__main__":
    for request in sys.argv[1:] or sys.stdin:
        module, name, given = json.loads(request)
        # The standard output carries the answers, so what a tool prints goes elsewhere.
        with contextlib.redirect_stdout(sys.stderr):
            result = getattr(importlib.import_module(module), name)(*given)
        print(json.dumps(result), flush=True)
