"""Finds the line at which Dynamo's graphs part from the eager function.

The function is called twice: eagerly, and with Dynamo's graphs run as eager ops. Both calls use the
same kernels, so a right value is the same to the bit, and a hash of it is enough to find it again.
"""

from __future__ import annotations

import ctypes
import sys
import traceback
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import fx

from ...fx.compat import TorchDispatchMode, outside_modes
from ...fx.origins import parse_frames
from ...model.frames import frame_of, innermost_frame, is_users
from ...model.parts import Frame
from ...verify.distance import is_dense, tensors_in
from .graphs import Overriding, ancestors


class CaptureFault(NamedTuple):
    source: Frame
    # The name of the node on that line, or "" if the graphs lack the line.
    node: str


def _hashes(value: Any) -> set[Hashable]:
    with outside_modes():
        plain = (each.detach() for each in tensors_in(value))
        flat = (x.resolve_conj().resolve_neg().cpu().flatten() for x in plain if is_dense(x))
        copies = (x.new_empty(x.shape).copy_(x) for x in flat if x.numel())
        return {(x.dtype, hash(ctypes.string_at(x.data_ptr(), x.nbytes))) for x in copies}


class _EagerOp(NamedTuple):
    source: Frame | None
    reads: set[Hashable]
    makes: set[Hashable]


class _EagerOps(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.ops: list[_EagerOp] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        frames = (frame_of(f.f_code, line) for f, line in traceback.walk_stack(sys._getframe()))
        reads, result = _hashes(args), op(*args, **(kwargs or {}))
        self.ops.append(_EagerOp(next(filter(is_users, frames), None), reads, _hashes(result)))
        return result


def _source(node: fx.Node) -> Frame | None:
    return innermost_frame(parse_frames(node.stack_trace or ""))


def _line(frame: Frame | None) -> tuple[str, int] | None:
    return (frame.file, frame.line) if frame else None


def find_fault(
    call_eager: Callable[[Callable[..., Any]], object],
    eager: Callable[..., Any],
    call_compiled: Callable[[], object],
) -> CaptureFault | None:
    """Compare the values of two calls. `call_eager` calls a function that stands for `eager`."""
    mode, made = _EagerOps(), dict[fx.Node, set[Hashable]]()

    def watched(*args: Any, **kwargs: Any) -> Any:
        with mode:
            return eager(*args, **kwargs)

    with torch.compiler.set_stance("force_eager"):
        call_eager(watched)
    known = {each for op in mode.ops for each in op.reads | op.makes}
    # The nodes whose values the eager call never had, and from which such values reach a result.
    strays: list[fx.Node] = []

    def backend(module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        def run(*args: Any) -> Any:
            own: dict[fx.Node, set[Hashable]] = {}

            def note(node: fx.Node, compute: Callable[[], Any]) -> Any:
                own[node] = _hashes(value := compute())
                made.setdefault(node, set()).update(own[node])
                return value

            results = Overriding(module, note).run(*args)
            new = {node for node in own if node.op.startswith("call_") and own[node] - known}
            ends = (node for node in own if node.op == "output" or (node in new and not node.users))
            strays.extend(node for node in ancestors(ends, new.__contains__) if node in new)
            return results

        return run

    with torch.compiler.set_stance(force_backend=backend):
        call_compiled()
    captured = {each for hashes in made.values() for each in hashes}
    # One node may stand for several eager ops, so only each line's last op must have its value.
    lasts = (list(ops)[-1] for _, ops in groupby(mode.ops, lambda op: _line(op.source)))
    lost = [op for op in lasts if op.source and op.makes - captured]
    if not strays or not (source := _source(strays[0])):
        return next((CaptureFault(op.source, "") for op in lost if op.source), None)
    # The node may only lack the work of an earlier line, which was left out.
    lines = {_line(_source(node)) for node in made}
    reads = {x for op in mode.ops if _line(op.source) == _line(source) for x in op.reads} - captured
    for op in lost:
        if op.source and op.makes & reads and _line(op.source) not in lines:
            return CaptureFault(op.source, "")
    return CaptureFault(source, strays[0].name)
