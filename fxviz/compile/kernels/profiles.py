"""Reads a `torch.profiler` profile, or its Chrome trace, as the runs of compiled graphs in it.

Inductor marks each run of a graph with an event, and the events directly inside that one are its
kernel calls. A kernel that ran on a GPU is timed there, and not by the call that launched it.
The replay of a CUDA graph has no event for any call, so its kernels stand in for them.
"""

from __future__ import annotations

import gzip
import json
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...model.errors import FxvizError, check_limit, limit, one_line
from ..records import items, number, text

_RUN = re.compile(r"## Call CompiledFxGraph (\S+) ##")
_COMPILE = "Torch-Compiled Region: "
_FORWARD, _BACKWARD = "CompiledFunction", "CompiledFunctionBackward"
# What a profile with Python's stacks calls every C++ kernel.
ANY_CPP_KERNEL = "<built-in function kernel>"
_GRAPH_PREFIX = re.compile(r"graph_\d+_(?=cpp_)")
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_ON_HOST = ("cpu_op", "user_annotation", "python_function", "cuda_runtime", "cuda_driver", "")
_SAVE = "Pass a torch.profiler.profile, or the file that its export_chrome_trace() wrote."
_GRAPH_LAUNCH = "GraphLaunch"
# A trace rounds times to nanoseconds, so an event may seem to outlast its parent.
_ROUNDING = 0.002


@dataclass(eq=False)
class Event:
    """One event of a profile. Times are in microseconds."""

    name: str
    thread: Hashable
    start: float
    duration: float
    # The time of the work that it, and the events inside it, launched on a GPU.
    on_device: float = 0.0
    # The sizes of its inputs, if they were recorded.
    shapes: list[Any] = field(default_factory=list)
    # Autograd's number, which a forward function and its backward share.
    sequence: int | None = None
    inside: list[Event] = field(default_factory=list)
    # For an event directly inside a run: the kernels of the CUDA graph that it replayed.
    replayed: list[Event] = field(default_factory=list)
    # Whether it is such a kernel. Its start is then by the GPU's clock.
    is_replayed: bool = False

    @property
    def end(self) -> float:
        return self.start + self.duration


@dataclass(eq=False)
class ProfiledRun:
    """One call of a compiled graph."""

    event: Event
    key: str
    # The id of its compile, if the profile has it.
    compile: str
    is_backward: bool


@dataclass
class Profile:
    runs: list[ProfiledRun] = field(default_factory=list)
    # Kernels outside any run, as in an old release's profile or a GPU-only one.
    outside_runs: list[Event] = field(default_factory=list)
    rank: int | None = None


def read_profile(source: Any) -> Profile:
    if isinstance(source, str | os.PathLike):
        return _of_trace(Path(source).expanduser())
    if not callable(getattr(source, "events", None)):
        raise FxvizError(f"A {type(source).__name__} is not a profile. {_SAVE}")
    try:
        events = source.events()
    except (AssertionError, RuntimeError) as error:
        raise FxvizError(
            f"The profile gives no events: {one_line(error)}. Pass it after its `with` block."
        ) from error
    host: list[Event] = []
    launches: dict[int, Event] = {}
    attached, on_device = [], []
    for each in events or ():
        start, duration = each.time_range.start, each.time_range.elapsed_us()
        if each.device_type.name != "CPU":
            if not getattr(each, "is_user_annotation", False):
                on_device.append((Event(each.name, None, start, duration), each.id))
            continue
        if not _matters(each.name, getattr(each, "is_python_function", False)):
            continue
        event = Event(each.name, each.thread, start, duration, shapes=each.input_shapes or [])
        event.sequence = each.sequence_nr
        host.append(event)
        attached += [(Event(k.name, None, start, k.duration), event) for k in each.kernels]
        if _GRAPH_LAUNCH in each.name:
            launches[each.id] = event
    # torch attaches a replay's kernels to the op around its launch, which may be outside the run.
    # Their own events have the launch's id.
    launched: list[tuple[Event, Event | None]]
    launched = [(work, launches[id]) for work, id in on_device if id in launches]
    moved = Counter((work.name, work.duration) for work, _ in launched)
    for work, op in attached:
        moved[work.name, work.duration] -= 1
        if moved[work.name, work.duration] < 0:
            launched.append((work, op))
    return _arranged(host, launched or [(work, None) for work, _ in on_device])


def _matters(name: str, is_python: bool) -> bool:
    return name == ANY_CPP_KERNEL if is_python else name != "[memory]"


def _of_trace(path: Path) -> Profile:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            blocks, size = [], 0
            while size <= limit("BYTES") and (block := stream.read(2**24)):
                blocks.append(block)
                size += len(block)
        check_limit("BYTES", size, f"{path} holds")
        trace = json.loads(b"".join(blocks), strict=False)
    except FxvizError:
        raise
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or one_line(error)
        raise FxvizError(f"{path} cannot be read: {cause}. {_SAVE}") from error
    except (ValueError, RecursionError) as error:
        raise FxvizError(f"{path} is not JSON, or is cut short. {_SAVE}") from error
    entries = trace if isinstance(trace, list) else items(trace, "traceEvents")
    if not entries:
        raise FxvizError(f"{path} is not a Chrome trace, since it has no events. {_SAVE}")
    host, device = [], []
    launchers: dict[tuple[str, int | None], Event] = {}
    for entry in entries:
        name, kind = text(entry, "name"), text(entry, "cat").lower()
        if text(entry, "ph") != "X" or not _matters(name, kind == "python_function"):
            continue
        start, duration, args = entry.get("ts"), entry.get("dur"), entry.get("args")
        if not all(type(n) in (int, float) and 0 <= n < 2**63 for n in (start, duration)):
            continue
        thread = str(entry.get("pid")), str(entry.get("tid"))
        event = Event(name, thread, start, duration, shapes=items(args, "Input Dims"))
        event.sequence = number(args, "Sequence number")
        ids = [(key, number(args, key)) for key in ("correlation", "External id")]
        ids = [each for each in ids if each[1]]
        if kind in _ON_DEVICE:
            device.append((event, ids))
        elif kind in _ON_HOST or kind.endswith(("_runtime", "_driver")):
            host.append(event)
            launchers.update(dict.fromkeys(ids[:1], event))
    launched = [(e, next(filter(None, map(launchers.get, ids)), None)) for e, ids in device]
    profile = _arranged(host, launched)
    profile.rank = number(trace.get("distributedInfo") if isinstance(trace, dict) else None, "rank")
    return profile


def _arranged(host: list[Event], launched: Sequence[tuple[Event, Event | None]]) -> Profile:
    """Nest the host's events by time, and collect the runs.

    `launched` pairs each GPU event with the host event that launched it.
    """
    profile = Profile()
    threads: dict[Hashable, list[Event]] = defaultdict(list)
    parents: dict[Event, Event] = {}
    compiles: dict[int | None, str] = {}
    for event in sorted(host, key=lambda event: (event.start, -event.duration)):
        around = threads[event.thread]
        while around and (event.end > around[-1].end + _ROUNDING or event.start >= around[-1].end):
            around.pop()
        event.name = _GRAPH_PREFIX.sub("", event.name, 1)
        if around:
            parents[event] = around[-1]
            around[-1].inside.append(event)
        if event.name == _FORWARD:
            compiles[event.sequence] = _caller(around, {})[0]
        if found := _RUN.fullmatch(event.name):
            profile.runs.append(ProfiledRun(event, found[1], *_caller(around, compiles)))
        elif event.name.startswith("cpp_") and not any(_RUN.match(e.name) for e in around):
            profile.outside_runs.append(event)
        around.append(event)
    runs = {run.event for run in profile.runs}

    def outwards(event: Event | None) -> Iterator[Event]:
        while event:
            yield event
            event = parents.get(event)

    # A kernel that is tied only to an op belongs to the replay inside that op, if there is just
    # one.
    launchers = {launcher for _, launcher in launched}
    replays: dict[Event | None, list[Event]] = defaultdict(list)
    for launch in (e for e in host if _GRAPH_LAUNCH in e.name and e not in launchers):
        for each in outwards(launch):
            replays[each].append(launch)
    for work, launcher in sorted(launched, key=lambda pair: pair[0].start):
        inside = replays.get(launcher, [])
        chain = list(outwards(inside[0] if len(inside) == 1 else launcher))
        for each in chain:
            each.on_device += work.duration
        call = next((each for each in chain if parents.get(each) in runs), None)
        if call and _GRAPH_LAUNCH in chain[0].name:
            work.is_replayed, work.on_device = True, work.duration
            call.replayed.append(work)
        elif runs.isdisjoint(chain) and work.name.startswith("triton_"):
            profile.outside_runs.append(work)
    return profile


def _caller(around: list[Event], compiles: dict[int | None, str]) -> tuple[str, bool]:
    """Return the compile id that these enclosing events give, and whether they are in backward."""
    for event in reversed(around):
        if event.name == _BACKWARD:
            return compiles.get(event.sequence, "") if event.sequence is not None else "", True
        if event.name.startswith(_COMPILE):
            return event.name.removeprefix(_COMPILE), False
    return "", False
