"""Listens to a GraphModule's node hooks, beside anyone else who does."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..fx.compat import CREATE_HOOKS, REPLACE_HOOKS
from ..matching.rewrites import Move
from ..model.graph import Graph
from ..model.released import Released, resolved
from .listener import Listener


class _Hook:
    """A hook of ours. It never raises, since that would leave a pass half done."""

    def __init__(self, listener: Listener, hear: Callable[..., None]) -> None:
        self.listener, self.hear = listener, hear

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with self.listener.reporting():
            self.hear(*args, **kwargs)


class _HookList(list[Any]):
    """Stands in for a module's list of hooks. Copies and pickles get the others' hooks alone."""

    def __init__(self, original: list[Any]) -> None:
        super().__init__(original)
        self.original = original

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, ([hook for hook in self if not isinstance(hook, _Hook)],)


class HookListener(Listener):
    """Collects the moves of uses from one node to another."""

    gives = "links between rewritten nodes"

    def __init__(self) -> None:
        super().__init__()
        self._moves: list[Move] = []
        self._names: dict[Any, dict[str, Any]] = {}
        self._attached: list[tuple[weakref.ref[Any], str, _Hook]] = []

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._detach()

    def watch(self, graphs: Sequence[Graph]) -> None:
        self._detach()
        for graph in graphs:
            for level in getattr(graph.snapshot, "levels", {}).values():
                if level.owner is not None:
                    self._attach(level.owner)

    def follow(self, print: Any) -> None:
        self._detach()
        for module in map(resolved, print.modules if print else ()):
            if not isinstance(module, Released):
                self._attach(module)

    def _attach(self, module: Any) -> None:
        if any(module is attached() for attached, _, _ in self._attached):
            return
        listeners: tuple[Any, ...] = (self._replaced, self._created)
        for name, listener in zip((REPLACE_HOOKS, CREATE_HOOKS), listeners, strict=True):
            hooks = vars(module).get(name)
            if hooks is None:
                continue
            if not isinstance(hooks, _HookList):
                hooks = vars(module)[name] = _HookList(hooks)
            hooks.append(hook := _Hook(self, listener))
            self._attached.append((weakref.ref(module), name, hook))

    def _detach(self) -> None:
        for attached, name, hook in self._attached:
            if (module := attached()) is None:
                continue
            hooks = vars(module).get(name, [])
            hooks[:] = [other for other in hooks if other is not hook]
            if isinstance(hooks, _HookList) and not any(isinstance(h, _Hook) for h in hooks):
                hooks.original[:] = hooks
                vars(module)[name] = hooks.original
        self._attached.clear()

    def moves(self, keep: bool = False) -> list[Move]:
        moves = self._moves[:]
        if not keep:
            self._moves.clear()
            self._names.clear()
        return moves

    def _created(self, node: Any) -> None:
        if node.graph in self._names:
            self._names[node.graph][node.name] = node

    def _replaced(self, old: Any, new: str, user: Any) -> None:
        # The hook is given the new node's name alone. It also fires when a node is renamed.
        names = self._names.get(old.graph)
        if names is None:
            names = self._names[old.graph] = {node.name: node for node in old.graph.nodes}
        heir = names.get(new)
        if heir is None or heir.name != new:
            names[new] = old
        elif heir is not old and (not self._moves or self._moves[-1][:2] != (old, heir)):
            self._moves.append(Move(old, heir, heir in old.all_input_nodes))
