"""Puts Vela's estimates of memory and cycles on the partitions of an Ethos-U lowering.

Arm's backend turns a partition into a TOSA graph, gives that to the compiler Vela, and deletes
Vela's reports. `VelaListener` compiles the same graph once more, with the same flags and Vela's
debug database, so the user's own compile stays as it was.

The database names the TOSA operator behind each layer. That operator's result has the name of an FX
node, whose debug handle is that of the user's op.
"""

from __future__ import annotations

import contextlib
import csv
import hashlib
import io
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from ..matching.outcome import partition_names
from ..model.contents import Contents
from ..model.finding import Finding, user_frame
from ..model.graph import Graph, Node
from ..model.parts import Combine, Overlay
from ..model.privacy import public
from ..ops.backends import is_conversion, is_operator
from ..recording import patched
from ..recording.listener import Listener
from ..recording.patching import after_call, around_call
from ..report import Cell, Quantity, Rows, counted, listed

CYCLES, SRAM, FLASH, DRAM = "npu_cycles", "npu_sram_bytes", "npu_flash_bytes", "npu_dram_bytes"
_TITLE = "Vela's estimates"
# Each memory's name, its overlay, and its columns in Vela's summary.
_MEMORIES = (
    ("SRAM", SRAM, ["sram"]),
    ("flash", FLASH, ["on_chip_flash", "off_chip_flash"]),
    ("DRAM", DRAM, ["dram"]),
)


class Estimate(NamedTuple):
    """What Vela says of one partition."""

    accelerator: str
    cycles: int
    ms: float
    # The bytes of each memory, by its overlay.
    memory: dict[str, int]
    # By debug handle: the cycles of an op's layers, and the most SRAM in use during one of them.
    op_cycles: Counter[Any]
    op_sram: dict[Any, int]


def read_estimate(folder: Path, handles: Mapping[int, Any]) -> Estimate:
    """Read Vela's reports. `handles` has the debug handles of the TOSA operators, by index."""
    (summary,) = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines())
    tables = {
        table.get("name"): list(csv.DictReader((table.text or "").strip().splitlines()))
        for table in ElementTree.parse(next(folder.glob("*_debug.xml"))).getroot()
    }
    operators = {row["id"]: int(row["ext_key"]) for row in tables.get("source", ())}
    cycles, sram = Counter[Any](), defaultdict[Any, int](int)
    for layer in tables.get("perf", ()):
        if (handle := handles.get(operators.get(layer["source_id"], -1))) is not None:
            cycles[handle] += int(layer["op_cycles"])
            sram[handle] = max(sram[handle], int(layer["staging_usage"]))
    memory = {
        overlay: round(1024 * sum(float(summary[f"{area}_memory_used"]) for area in areas))
        for _, overlay, areas in _MEMORIES
    }
    total, ms = int(summary["cycles_total"]), 1000 * float(summary["inference_time"])
    return Estimate(summary["accelerator_configuration"], total, ms, memory, cycles, sram)


def _result_names(flatbuffer: bytes) -> dict[int, str]:
    """Name each TOSA operator's result, unless there are several regions, which share indexes."""
    from tosa.TosaGraph import TosaGraph

    graph = TosaGraph.GetRootAs(flatbuffer)
    block = graph.Regions(0).Blocks(0)
    count = block.OperatorsLength() if graph.RegionsLength() == 1 else 0
    return {index: block.Operators(index).Outputs(0).decode() for index in range(count)}


class VelaListener(Listener):
    provides = "estimates from Vela"

    def __init__(self) -> None:
        super().__init__()
        # The debug handles of the graph that Vela gets next, by node name.
        self._handles: dict[str, Any] = {}
        # By the digest of each blob.
        self._estimates: dict[bytes, Estimate] = {}

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with (
            after_call(patched.ARM_PASSES, self, self._transformed),
            around_call(patched.VELA, self, self._compile),
        ):
            yield

    def _transformed(self, module: Any, *_: Any, **__: Any) -> None:
        self._handles = {node.name: node.meta.get("debug_handle") for node in module.graph.nodes}

    def _compile(
        self, call: Any, /, tosa_flatbuffer: bytes, args: list[str], *_: Any, **__: Any
    ) -> None:
        flags = " ".join(args).split()  # The call adds its own paths to the list.
        blob = call().processed_bytes
        from ethosu.vela import vela

        names = _result_names(tosa_flatbuffer)
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            (graph := Path(folder, "graph.tosa")).write_bytes(tosa_flatbuffer)
            vela.main([*flags, "--enable-debug-db", f"--output-dir={folder}", str(graph)])
            handles = {index: self._handles.get(name) for index, name in names.items()}
            self._estimates[hashlib.sha256(blob).digest()] = read_estimate(Path(folder), handles)

    def describe(self, stage: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        for graph in (each for each in stage if self._estimates and each.snapshot):
            from ..fx.snapshot import snapshot_of

            rows: list[Sequence[Cell]] = []
            for id, name in partition_names(graph).items():
                call = graph.by_id[id]
                lowered = call.refs and snapshot_of(graph).attributes.get(call.refs[0][1].node)
                digest = hashlib.sha256(getattr(lowered, "processed_bytes", b"")).digest()
                if estimate := self._estimates.get(digest):
                    _mark(call, estimate)
                    sizes = (Quantity(size, "B") for size in estimate.memory.values())
                    rows.append((name, *sizes, estimate.cycles))
            if rows:
                header = ("partition", *(memory for memory, *_ in _MEMORIES), "cycles")
                graph.summary[_TITLE] = Rows(rows, header, _TITLE).stored()


def _mark(call: Node, estimate: Estimate) -> None:
    """Put the figures on a partition's ops. Its call has the memory, and any cycles left over."""
    graph = call.graph.root
    assert graph.snapshot is not None

    def overlay(name: str) -> Overlay:
        # Partitions run one after another, so they can use the same SRAM.
        combine: Combine = "max" if name == SRAM else "sum"
        unit = "cycles" if name == CYCLES else "B"
        return graph.overlays.setdefault(name, Overlay(name, {}, unit, combine))

    by_handle: dict[Any, list[str]] = defaultdict(list)
    for node in call.subgraphs[0].walk():
        if is_operator(node) and not is_conversion(node):
            by_handle[graph.snapshot.calls[node.id].debug_handle].append(node.id)
    rest = estimate.cycles
    for handle, ids in by_handle.items():
        if handle in estimate.op_cycles:
            cycles, sram = estimate.op_cycles[handle], estimate.op_sram[handle]
            rest -= cycles
            table = Rows([("cycles", cycles), ("SRAM in use", Quantity(sram, "B"))], title=_TITLE)
            graph.by_id[ids[0]].blocks += (table.stored(),)
            for name, value in ((CYCLES, cycles), (SRAM, sram)):
                overlay(name).values[ids[0]] = value
                overlay(name).shared |= {ids[0]: tuple(ids)} if ids[1:] else {}
    for name, value in {CYCLES: rest, **estimate.memory}.items():
        if value:
            overlay(name).values[call.id] = value
    rows: list[Sequence[Cell]] = [("accelerator", estimate.accelerator)]
    rows += [(what, Quantity(estimate.memory[name], "B")) for what, name, _ in _MEMORIES]
    rows += [("cycles", estimate.cycles), ("time", Quantity(estimate.ms, "ms"))]
    rows += [("cycles of no known op", rest)] * bool(rest)
    call.blocks = (Rows(rows, title=_TITLE).stored(), *call.blocks)


def vela_findings(contents: Contents) -> Iterator[Finding]:
    estimated = (g for g in contents.graphs if g.loaded and _TITLE in g.summary)
    for graph in {each.path: each for each in estimated}.values():
        cycles = {id: int(value) for id, value in graph.overlays[CYCLES].values.items()}
        total = sum(cycles.values())
        costs = [counted(total, "cycle")]
        for what, name, _ in _MEMORIES:
            if found := graph.overlays.get(name):
                size = (max if name == SRAM else sum)(map(int, found.values.values()))
                costs.append(f"{Quantity(size, 'B')} of {what}")
        title = f"Vela estimates that the NPU needs {listed(costs)}."
        node = graph[max(cycles, key=cycles.__getitem__)]
        where = f" in {node.module!r}" if node.module else ""
        share = Quantity(cycles[node.id] / total, "share")
        detail = f"{node.look.label}{where} takes {share} of the cycles. Fallbacks are not counted."
        yield Finding(
            "time", "info", public(title), public(detail), "", graph, [node], user_frame([node])
        )
