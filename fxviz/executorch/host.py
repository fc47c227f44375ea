"""Runs a `.pte` in the host's ExecuTorch runtime, in a process of its own.

    execution = execute(Binary(manager.buffer), "forward", [x])

The runtime aborts on many errors, and tells the cause of the others only on its standard error. A
child process survives the one and captures the other. Where it can be, it is a fork, which
costs milliseconds and has the kernels and backends that the user has loaded.
"""

from __future__ import annotations

import os
import pickle
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..verify.forked import Crash, can_fork, forked
from . import compat
from .flatbuffer import FlatTable

# Fields of the tables Program, ExecutionPlan and Chain, by their place in the schema.
_PLANS, _OUTPUTS, _CHAINS, _DELEGATES, _INSTRUCTIONS = 1, 4, 5, 7, 2
# The extended header's mark, and where it holds the flatbuffer's size and the segments' offset.
_MARK, _SIZES, _SIZES_AT = b"eh00", struct.Struct("<QQ"), 16
# Segments keep their alignment if they move by a multiple of this.
_PAGE = 2**14
_LOG_LINE = re.compile(r"\[(\w+)\.\w+:\d+\] (.*)")
_CHATTER = re.compile(r"arg \d+ with type id|dtype: \d+ \||\d+,$|\]$|There are \d+ instructions")


class Binary(NamedTuple):
    """The bytes of a `.pte`, and of the `.ptd` that holds its weights, if there is one."""

    program: bytes
    weights: bytes | None = None

    def edited(
        self,
        method: str,
        outputs: Sequence[int],
        instructions: int | None = None,
        delegates: int | None = None,
    ) -> Binary:
        """Make a method return other slots, and keep only its first instructions and delegates.

        Nothing is lowered or planned again, so what is left runs just as it did.
        """
        data = self.program
        root = FlatTable(data, struct.unpack_from("<I", data)[0])
        plan = next(each for each in root.tables(_PLANS) if each.text(0) == method)
        has_header = data[8:12] == _MARK
        size, base = _SIZES.unpack_from(data, _SIZES_AT) if has_header else (len(data), 0)
        head, at = bytearray(data[:size]), size + -size % 4
        # An offset can only point forwards, so the new list goes at the flatbuffer's end.
        added = bytes(at - size) + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)
        added += bytes(-len(added) % _PAGE)
        struct.pack_into("<I", head, plan.field(_OUTPUTS), at - plan.field(_OUTPUTS))
        if has_header:
            _SIZES.pack_into(head, _SIZES_AT, size + len(added), base and base + len(added))
        if instructions is not None:
            chain = next(plan.tables(_CHAINS))
            struct.pack_into("<I", head, chain.target(_INSTRUCTIONS), instructions)
        if delegates is not None:
            struct.pack_into("<I", head, plan.target(_DELEGATES), delegates)
        return self._replace(program=b"".join([head, added, memoryview(data)[size:]]))


class Execution(NamedTuple):
    """What came of running a method."""

    results: list[Any]
    # The runtime's error, or how its process ended, to follow "It failed with". Empty if it ran.
    error: str = ""
    has_crashed: bool = False
    # The lines that the runtime logged about that error.
    log: Sequence[str] = ()
    # An ETDump and its debug buffer, for each time that the method was loaded.
    dumps: Sequence[tuple[bytes, bytes]] = ()


class _Job(NamedTuple):
    binary: Binary
    method: str
    inputs: list[Any]
    loads: Sequence[int]
    log_bytes: int | None
    libraries: list[str]


def execute(
    binary: Binary,
    method: str,
    inputs: Sequence[Any],
    loads: Sequence[int] = (1,),
    log_bytes: int | None = None,
) -> Execution:
    """Load a method afresh for each number in `loads`, and call it that many times.

    With `log_bytes`, write ETDumps whose debug buffers have that size. 0 logs only times.
    """
    compat.runtime()
    job = _Job(binary, method, list(inputs), loads, log_bytes, sorted(torch.ops.loaded_libraries))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            results, error = (
                forked(lambda: _work(job, folder)) if can_fork() else _spawn(job, folder)
            )
        except Crash as crash:
            return Execution([], crash.text, True, _complaints(folder))
        files = [(folder / f"{n}.etdp", folder / f"{n}.bin") for n in range(len(loads))]
        dumps = [(_bytes_of(dump), _bytes_of(buffer)) for dump, buffer in files]
        return Execution(results, error, False, _complaints(folder), dumps)


def _bytes_of(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _complaints(folder: Path) -> list[str]:
    log = _bytes_of(folder / "log").decode(errors="replace")
    lines = (match for match in _LOG_LINE.finditer(log) if match[1] != "cpuinfo_utils")
    return [match[2].strip(" :") for match in lines if not _CHATTER.match(match[2])]


def _spawn(job: _Job, folder: Path) -> tuple[list[Any], str]:
    """Run a job in a new interpreter, which takes seconds to start."""
    command = [sys.executable, "-c", f"from {__name__} import _main; _main()", str(folder)]
    done = subprocess.run(command, input=pickle.dumps(job), capture_output=True)
    if done.returncode:
        # Crash takes a status as `os.wait` gives it.
        raise Crash(-done.returncode if done.returncode < 0 else done.returncode << 8, None)
    return pickle.loads((folder / "results").read_bytes())  # type: ignore[no-any-return]


def _main() -> None:
    job = pickle.load(sys.stdin.buffer)
    compat.runtime()
    for library in job.libraries:
        torch.ops.load_library(library)  # type: ignore[no-untyped-call]
    folder = Path(sys.argv[1])
    (folder / "results").write_bytes(pickle.dumps(_work(job, folder)))


def _work(job: _Job, folder: Path) -> tuple[list[Any], str]:
    # The bindings log through Python's streams, and a backend may write to the descriptors.
    sys.stdout = sys.stderr = (folder / "log").open("a", buffering=1, encoding="utf-8")
    for descriptor in (1, 2):
        os.dup2(sys.stderr.fileno(), descriptor)
    results = []
    try:
        compat.add_optional_kernels(job.binary.program)
        for number, calls in enumerate(job.loads):
            module = compat.loaded(*job.binary, job.log_bytes)
            for _ in range(calls):
                inputs = [x.detach().clone() if torch.is_tensor(x) else x for x in job.inputs]
                results = module.run_method(job.method, inputs)
            if job.log_bytes is not None and module.has_etdump():
                files = folder / f"{number}.etdp", folder / f"{number}.bin"
                module.write_etdump_result_to_file(*map(str, files))
    except Exception as refusal:
        return [], str(refusal).strip() or type(refusal).__name__
    return results, ""
