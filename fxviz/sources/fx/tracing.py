"""Gets a graph from a model with one of torch's tracers, and leaves the model as it was."""

from __future__ import annotations

import contextlib
import io
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from ...schema.request import Request
from .compat import BUFFERS, import_compiler, table
from .isolation import quiet_failures
from .state import restored, traced_safely

_PATIENCE_SECONDS = 3.0
# torch's tracers patch `nn.Module` for the whole process, and so does our hold on stderr.
_TRACING = threading.RLock()


class AssignsBuffer(Exception):
    """`symbolic_trace` has no node for `self.steps = self.steps + 1`."""


def export(model: torch.nn.Module, request: Request) -> torch.export.ExportedProgram:
    """Raises what `torch.export` raises."""
    import_compiler()  # Those seconds are not this model's.

    args, kwargs = request.args, request.kwargs
    progress = _progress(type(model).__name__)
    with _TRACING, progress, _held_stderr(), quiet_failures(), restored(model) as state:
        # Export stands in for parameters and buffers, but writes to other tensors for real.
        for tensor in state.loose:
            state.backups.save(tensor)
        state.keep((args, kwargs))
        return torch.export.export(model, args, kwargs, dynamic_shapes=request.dynamic_shapes)


def trace_symbolically(model: Any) -> fx.GraphModule:
    """Raises what `fx.Tracer` raises."""
    tracer = fx.Tracer()
    tracer.proxy_buffer_attributes = True
    tracer.record_stack_traces = True
    with _TRACING, traced_safely(model):
        graph = tracer.trace(model)
        for path, module in tracer.root.named_modules():
            for name, buffer in table(module, BUFFERS).items():
                if isinstance(buffer, fx.Proxy):
                    dotted = f"{path}.{name}".lstrip(".")
                    raise AssignsBuffer(f"it assigns to the buffer {dotted!r}.")
        return fx.GraphModule(tracer.root, graph, getattr(model, "__name__", type(model).__name__))


@contextlib.contextmanager
def _held_stderr() -> Iterator[None]:
    """A failing export prints its whole partial graph. What a sound one prints is passed on."""
    with contextlib.redirect_stderr(held := io.StringIO()):
        yield
    print(held.getvalue(), end="", file=sys.stderr)


@contextlib.contextmanager
def _progress(name: str) -> Iterator[None]:
    """After a few seconds, counts them on one line of stderr."""
    done, start, stream = threading.Event(), time.monotonic(), sys.stderr

    def count() -> None:
        if done.wait(_PATIENCE_SECONDS):
            return
        while True:
            seconds = time.monotonic() - start
            line = f'fxviz: exporting {name}, {seconds:.0f} s. capture="run" needs no export.'
            print(f"\r{line}", end="", file=stream, flush=True)
            if done.wait(1 if stream.isatty() or "ipykernel" in sys.modules else 60):
                print(file=stream, flush=True)
                return

    thread = threading.Thread(target=count, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
