"""Opening a .pte, and measuring one with 1 GB of weights, as whole processes."""

import struct
import sys
from collections.abc import Iterator

from ..browser import Browser
from ..figures import Figure, Figures, medians
from ..places import cached, use_test_code
from ..processes import call, run
from ..report import Row

LAYERS, WIDTH = 16, 4096
HUNDRED_MB = Figure(1e8, "B")
SIZE = "import sys, fxviz; assert fxviz.load(sys.argv[1]).size().file_bytes > int(sys.argv[2])"


def write_llama() -> str:
    path = cached("llama-2.pte")
    if not path.exists():
        use_test_code()
        import models
        import torch
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower

        program = torch.export.export(*models.llama(2))
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        edge.to_executorch().save(str(path))
    return str(path)


def write_layers(width: int) -> str:
    """Write a program of linear layers. Only the first row of each weight takes room on disk."""
    path = cached(f"linear-{width}.pte")
    if path.exists():
        return str(path)
    import torch
    from executorch.exir import to_edge
    from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
    from executorch.exir.schema import DataSegment, SubsegmentOffsets

    # Lower a narrow model, and then widen every tensor in its program.
    model = torch.nn.Sequential(*(torch.nn.Linear(7, 7, bias=False) for _ in range(LAYERS)))
    exported = torch.export.export(model, (torch.ones(1, 7),))
    program, size = to_edge(exported).to_executorch().executorch_program, 4 * width**2
    for value in (each.val for each in program.execution_plan[0].values):
        if hasattr(value, "sizes"):
            value.sizes = [width if each == 7 else each for each in value.sizes]
    program.constant_buffer, program.segments = [], [DataSegment(0, LAYERS * size)]
    program.constant_segment = SubsegmentOffsets(0, [0, *range(0, LAYERS * size, size)])
    head = bytes(serialize_pte_binary(PTEFile(program)))
    # ExecuTorch writes the header only with the segments' data. It moves the root by 32 bytes.
    root, end = int.from_bytes(head[:4], "little") + 32, len(head) + 32
    header = struct.pack("<I4s4sIQQQ", root, head[4:8], b"eh00", 32, end, end, LAYERS * size)
    with path.open("wb") as file:
        file.write(header + head[8:])
        for layer in range(LAYERS):
            file.seek(end + layer * size)
            file.write(torch.randn(width).numpy().tobytes())
        file.truncate(end + LAYERS * size)
    return str(path)


def rows(browser: Browser) -> Iterator[Row]:
    def cost(*arguments: str) -> Figures:
        def once() -> Figures:
            used = run([sys.executable, *arguments], 120)
            return {"time": used.time, "memory": used.memory}

        return medians(once, browser.limits)

    page = cost("-m", "fxviz", call(write_llama), "-o", str(cached("llama-2.html")))
    torch = cost("-c", "import torch")
    work = "A Llama-2 .pte to a page"
    yield Row(f"{work}, time", page["time"], torch["time"], "import torch", within=0.4)
    yield Row(f"{work}, memory", page["memory"], HUNDRED_MB, "the budget", within=1)

    tiny = cost("-c", SIZE, call(write_layers, 4), "0")["memory"]
    large = cost("-c", SIZE, call(write_layers, WIDTH), str(2**30))["memory"]
    budget = Figure(tiny.value + HUNDRED_MB.value, "B")
    yield Row("size() of a 1 GB .pte, memory", large, budget, "tiny weights and 100 MB", within=1)
