"""What the compiling process knows and its records do not: the caller, the node, the exception."""

from __future__ import annotations

import sys
import traceback
import zlib

from msgspec.structs import replace

from ....schema.parts import Frame, Scope
from .. import compat
from ..compiles import Logged
from .story import Witness


class LiveWitness(Witness):
    def caller(self) -> list[Frame]:
        stack = [(frame.f_code, line) for frame, line in traceback.walk_stack(None)]
        return [Frame(code.co_filename, line, code.co_name, "") for code, line in stack[::-1]]

    def running(self) -> str:
        return str(getattr(compat.node_being_faked(), "name", ""))

    def error(self) -> tuple[str, list[Frame]]:
        error = sys.exc_info()[1]
        if error is None:
            return "", []
        stack = traceback.extract_tb(error.__traceback__)
        frames = [Frame(f.filename, f.lineno or 0, f.name, f.line or "") for f in stack]
        return f"{type(error).__name__}: {error}", frames

    def partial_graph(self) -> Logged | None:
        error = sys.exc_info()[1]
        traced = compat.graph_being_traced(error) if error else None
        if traced is None or not any(node.op.startswith("call_") for node in traced.nodes):
            return None
        from ..live.capture import read_module

        graph = read_module(traced, None)
        graph.snapshot = None  # It has no end, and so cannot be run.
        for node in graph.walk():
            node.scope = _unwrapped(node.scope)
        return Logged("partial_graph", zlib.compress(b""), "", False, live=graph)


def _unwrapped(scope: Scope | None) -> Scope | None:
    if scope is None or scope.path == compat.EXPORT_ROOT:
        return None
    path = scope.path.removeprefix(f"{compat.EXPORT_ROOT}.")
    return replace(scope, parent=_unwrapped(scope.parent), path=path)
