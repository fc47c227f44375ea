"""A large `TORCH_TRACE` log: listing its graphs and opening one, beside tlparse's report."""

import hashlib
import json
import resource
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..browser import Browser
from ..figures import Figure
from ..places import PEERS_PYTHON, cached
from ..processes import run
from ..report import Row

_CAP = 900
_OPEN_ONE = """
import sys, fxviz
graphs = fxviz.load(sys.argv[1]).graphs
print(len([graph.name for graph in graphs]), len(graphs[len(graphs) // 2].nodes))
"""
_PARSE_ALL = """
import sys, fxviz
print(sum(len(graph.nodes) for graph in fxviz.load(sys.argv[1]).graphs))
"""


def rows(browser: Browser | None, megabytes: int = 200) -> Iterator[Row]:
    log = _log(megabytes)
    output, time, memory = measure([sys.executable, "-c", _OPEN_ONE, log])
    with tempfile.TemporaryDirectory(dir=log.parent) as folder:
        report = ["--no-browser", "-o", Path(folder) / "report"]
        _, its_time, its_memory = measure([PEERS_PYTHON.with_name("tlparse"), log, *report])
    work = f"List the {int(output.split()[0]):,} graphs of a {megabytes} MB log and open one"
    yield Row(f"{work}: CPU time", time, its_time, "tlparse's full report", better=5)
    yield Row("″: peak memory", memory, its_memory, "tlparse's full report", better=2)
    output, time, memory = measure([sys.executable, "-c", _PARSE_ALL, log])
    work = f"Parse every graph, {int(output):,} nodes"
    yield Row(f"{work}: CPU time", time, its_time, "tlparse's full report", better=6)
    yield Row("″: peak memory", memory)


def measure(command: Sequence[str | Path]) -> tuple[str, Figure, Figure]:
    """The output, CPU time and peak memory of a whole process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = run(command, _CAP)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return finished.output, Figure(seconds), finished.memory


def _log(megabytes: int) -> Path:
    path = cached(f"trace-{megabytes}.log")
    if not path.exists():
        partial = path.with_suffix(".partial")
        with partial.open("w") as file:
            file.write(record({"str": ["model.py", 0]}))
            frame = 0
            while file.tell() < megabytes * 1e6:
                file.writelines(compile_records(frame))
                frame += 1
        partial.rename(path)
    return path


def compile_records(frame: int, device: str = "cpu") -> Iterator[str]:
    """One inference compile. No payload is like any other, so none is stored once for many."""
    ids = {"frame_id": frame, "frame_compile_id": 0, "attempt": 0}
    stack = [{"line": line, "name": f"layer_{frame}", "filename": 0} for line in range(20)]
    yield record({"dynamo_start": {"stack": stack}, **ids})
    kinds = ("dynamo_output_graph", "aot_inference_graph", "inductor_post_grad_graph")
    for stage, kind in enumerate(kinds):
        yield record({kind: {}, **ids}, printed_graph(frame, 60 + stage + frame % 40, device))
        for step in range(20):
            event = {"name": kind, "ts": frame * 100 + step, "args": {"compile_id": f"{frame}/0"}}
            event |= {"ph": "BE"[step % 2], "cat": "dynamo_timed", "tid": 0, "pid": 0}
            yield record({"chromium_event": {}, **ids}, json.dumps(event, indent=0))
    code = "\n".join(f"    tmp{n + 1} = tl.load(in_ptr0 + {frame} * tmp{n})" for n in range(400))
    yield record({"inductor_output_code": {"filename": f"c{frame}.py"}, **ids}, code)
    guards = "\n".join(f"| +- TENSOR_MATCH: check_tensor(L['x{n}'], [{frame}])" for n in range(400))
    yield record({"dynamo_cpp_guards_str": {}, **ids}, guards)
    metrics = {"co_name": f"layer_{frame}", "co_filename": "model.py", "co_firstlineno": 19}
    yield record({"compilation_metrics": metrics, **ids})


def printed_graph(frame: int, length: int, device: str) -> str:
    value, last = f'"f32[{frame + 1}, 64][64, 1]{device}"', "arg0_1"
    lines = ["class <lambda>(torch.nn.Module):", f"    def forward(self, {last}: {value}):"]
    for index in range(length):
        op = ("add", "mul", "sub", "div")[index % 4]
        call = f"torch.ops.aten.{op}.Tensor({last}, {index});  {last} = None"
        last = f"{op}_{index}"
        lines.append(f"        # File: model.py:{index + 20} in layer_{frame}, code: x = {op}(x)")
        lines += [f"        {last}: {value} = {call}", "        "]
    return "\n".join([*lines, f"        return ({last},)", ""])


def record(metadata: dict[str, object], payload: str | None = None) -> str:
    lines = ""
    if payload is not None:
        metadata["has_payload"] = hashlib.md5(payload.encode()).hexdigest()
        lines = "".join(f"\t{line}\n" for line in payload.split("\n"))
    return (
        f"V1206 15:18:15.925000 1500 torch/_dynamo/utils.py:1288] {json.dumps(metadata)}\n{lines}"
    )
