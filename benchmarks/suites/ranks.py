"""Comparing the logs of 64 ranks, of which one skips a collective, beside tlparse."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..browser import Browser
from ..places import PEERS_PYTHON
from ..report import Row
from .trace import compile_records, measure, printed_graph, record

_COMPARE = """
import sys, fxviz
print(*(each.title for each in fxviz.load(sys.argv[1]).findings if each.kind == "ranks"))
"""
_REDUCE = "\"f32[1, 64][64, 1]cpu\" = torch.ops._c10d_functional.all_reduce(arg0_1, 'sum', '0')"


def rows(browser: Browser | None, ranks: int = 64, compiles: int = 4) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        logs, odd = Path(name, "logs"), ranks // 2
        logs.mkdir()
        for rank in range(ranks):
            text = "".join(_log(rank, compiles, skips=rank == odd))
            (logs / f"dedicated_log_torch_trace_rank_{rank}.log").write_text(text)
        megabytes = sum(log.stat().st_size for log in logs.iterdir()) / 1e6
        output, time, memory = measure([sys.executable, "-c", _COMPARE, logs])
        assert output.startswith(f"Rank {odd} skips"), output
        report = ["--all-ranks-html", "--no-browser", "-o", Path(name, "report")]
        _, its_time, its_memory = measure([PEERS_PYTHON.with_name("tlparse"), logs, *report])
    work, peer = f"Compare {ranks} ranks, {megabytes:.0f} MB: CPU time", "tlparse --all-ranks-html"
    yield Row(work, time, its_time, peer, better=5)
    yield Row("″: peak memory", memory, its_memory, peer)


def _log(rank: int, compiles: int, skips: bool) -> Iterator[str]:
    """Each rank's graphs name its own device, so no two ranks have the same text."""
    yield record({"str": ["model.py", 0]})
    for frame in range(compiles):
        yield from compile_records(frame, f"cuda:{rank}")
    ids = {"frame_id": compiles, "frame_compile_id": 0, "attempt": 0}
    yield record({"dynamo_start": {"stack": [{"line": 1, "name": "step", "filename": 0}]}, **ids})
    graph = printed_graph(0, 60, f"cuda:{rank}")
    if not skips:
        graph = graph.replace("        return", f"        total: {_REDUCE}\n        return")
    yield record({"dynamo_output_graph": {}, **ids}, graph)
