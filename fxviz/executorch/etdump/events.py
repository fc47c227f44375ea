"""Parses an ETDump's FlatBuffer directly, with bounds checks and without `flatc`."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ...model.errors import FxvizError
from ..flatbuffer import FlatTable

DelegateId = int | str | None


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


def parse_etdump(data: bytes, name: str) -> list[DumpedRun]:
    if not data:
        raise FxvizError(
            f"{name} is empty. A runtime built without event tracing writes nothing: build it "
            "with EXECUTORCH_ENABLE_EVENT_TRACER=ON, or use the executorch wheel from 1.5 on."
        )
    # The runtime writes its length first. The Python serializer does not.
    start = 4 if data[8:12] == b"ED00" else 0
    if data[start + 4 : start + 8] != b"ED00":
        raise FxvizError(f"{name} is not an ETDump. Pass the .etdp file that the runtime wrote.")
    try:
        if start and int.from_bytes(data[:4], "little") > len(data) - 4:
            raise ValueError
        root = FlatTable(data, start + struct.unpack_from("<I", data, start)[0])
        return [_run(run) for run in root.tables(1)]
    except (struct.error, ValueError):
        raise FxvizError(f"{name} is truncated or damaged. Copy it again, or run again.") from None


def _run(run: FlatTable) -> DumpedRun:
    result = DumpedRun([], [])
    for event in run.tables(3):
        if timed := event.table(0):
            ticks = timed.number(7, "Q", 0) - timed.number(6, "Q", 0)
            timing = Timing(timed.text(0), timed.number(2, "i", -1), _delegate_id(timed), ticks)
            result.timings.append(timing)
        elif (logged := event.table(2)) and (value := logged.table(2)):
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
