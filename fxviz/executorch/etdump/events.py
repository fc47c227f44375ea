"""Parses an ETDump's FlatBuffer directly, with bounds checks and without `flatc`."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from ...model.errors import FxvizError
from ..flatbuffer import FlatTable

DelegateId = int | str | None

_MARK = re.compile(rb"ED\d\d")
# How many fields each table has, as of ExecuTorch 1.6.
_FIELDS = {"ETDump": 2, "RunData": 4, "Event": 3, "ProfileEvent": 8, "DebugEvent": 6}


class Timing(NamedTuple):
    name: str
    instruction: int
    delegate_id: DelegateId
    ticks: int


class Logged(NamedTuple):
    """A tensor whose data is in the debug buffer."""

    scalar_type: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Output(NamedTuple):
    instruction: int
    delegate_id: DelegateId
    tensors: list[Logged]


class DumpedRun(NamedTuple):
    timings: list[Timing]
    outputs: list[Output]


def parse_etdump(data: bytes, name: str, unknown: set[str] | None = None) -> list[DumpedRun]:
    """Parse the runs in a dump. Add to `unknown` whatever it has that the known schema lacks."""
    unknown = set() if unknown is None else unknown
    if not data:
        raise FxvizError(
            f"{name} is empty. A runtime built without event tracing writes nothing: build it "
            "with EXECUTORCH_ENABLE_EVENT_TRACER=ON, or use the executorch wheel from 1.5 on."
        )
    # The runtime writes its length first. The Python serializer does not.
    start = 4 if _MARK.match(data, 8) else 0
    if not (mark := _MARK.match(data, start + 4)):
        raise FxvizError(f"{name} is not an ETDump. Pass the .etdp file that the runtime wrote.")
    try:
        if start and int.from_bytes(data[:4], "little") > len(data) - 4:
            raise ValueError
        root = FlatTable(data, start + struct.unpack_from("<I", data, start)[0])
        if mark[0] != b"ED00" or root.number(0, "I", 0):
            unknown.add("what changed after version ED00")
        _note_newer(root, "ETDump", unknown)
        # Runs that point at the same events can make a small file seem endless.
        if 4 * sum(run.vector(3, 4)[1] for run in root.tables(1)) > len(data):
            raise ValueError
        return [_run(run, unknown) for run in root.tables(1)]
    except (struct.error, ValueError):
        raise FxvizError(f"{name} is truncated or damaged. Copy it again, or run again.") from None


def _note_newer(table: FlatTable, name: str, unknown: set[str]) -> None:
    if any(table.offsets[_FIELDS[name] :]):
        unknown.add(f"a field of {name}")


def _run(run: FlatTable, unknown: set[str]) -> DumpedRun:
    result = DumpedRun([], [])
    _note_newer(run, "RunData", unknown)
    for event in run.tables(3):
        _note_newer(event, "Event", unknown)
        if timed := event.table(0):
            _note_newer(timed, "ProfileEvent", unknown)
            ticks = timed.number(7, "Q", 0) - timed.number(6, "Q", 0)
            timing = Timing(timed.text(0), timed.number(2, "i", -1), _delegate_id(timed), ticks)
            result.timings.append(timing)
        elif (logged := event.table(2)) and (value := logged.table(2)):
            _note_newer(logged, "DebugEvent", unknown)
            is_result = (flag := value.table(7)) and flag.number(0, "?", False)
            one, several = value.table(1), value.table(2)
            tensors = [one] if one else list(several.tables(0)) if several else []
            if tensors and not is_result:
                found = [
                    Logged(
                        t.number(0, "b", 0),
                        t.numbers(1, "q"),
                        t.numbers(2, "q"),
                        t.number(3, "q", 0),
                    )
                    for t in tensors
                ]
                instruction = logged.number(1, "i", -1)
                result.outputs.append(Output(instruction, _delegate_id(logged), found))
    return result


def _delegate_id(event: FlatTable) -> DelegateId:
    """Read a delegate's debug id from an integer field, or else from the next, string field."""
    number = event.number(3, "i", -1)
    return number if number != -1 else event.text(4) or None
