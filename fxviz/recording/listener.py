"""Collects facts that a graph does not show, while passes run.

A `Listener` is how torch.compile or ExecuTorch adds its own facts to a recording. `MoveHooks`
notes which node replaced which, through a GraphModule's own hooks.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..matching.rewrites import Move
from ..model.contents import Contents
from ..model.errors import guarded
from ..model.graph import Graph
from ..model.released import Released, Releaser, resolved


class Listener:
    """Collects one kind of event for as long as a recorder is open.

    A listener runs inside the user's compiler, so it must never raise. It does its work under
    `reporting`, and the Document then warns that what it would have added may be missing.
    """

    # What is missing if it fails, such as "reasons for fallbacks".
    provides = "details"

    def __init__(self) -> None:
        self.warnings: list[str] = []
        # It grows whenever `extend` would give something new.
        self.event_count = 0

    def reporting(self) -> contextlib.AbstractContextManager[None]:
        """Turn an exception into a warning, once for each listener."""
        return guarded([] if self.warnings else self.warnings, self.provides)

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """Install the listener's patches, and undo them when the block ends."""
        return contextlib.nullcontext()

    def release(self, release: Releaser) -> None:
        """Stop holding the user's model. No pass is running, and no stage will be run."""

    def drops_unmodified(self) -> bool:
        """Return whether the running manager discards a module that is marked as not modified."""
        return False

    def describe(self, stage: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        """Add what was collected since the `earlier` stage to the one that has just been read."""

    def describe_partition(self, stage: Graph) -> None:
        """Add to a stage that a backend's pass has made of one partition."""

    def extend(self, contents: Contents) -> Contents:
        """Return the recorder's stages, with any graphs that only this listener saw."""
        return contents


class _Hook:
    """A node hook that never raises, since that would leave a pass half done."""

    def __init__(self, callback: Callable[..., None], warnings: list[str]) -> None:
        self._callback, self._warnings = callback, warnings

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with guarded([] if self._warnings else self._warnings, "links between rewritten nodes"):
            self._callback(*args, **kwargs)


class _HookList(list[Any]):
    """Replaces a module's list of hooks, so that copies and pickles leave fxviz's hooks out."""

    def __init__(self, original: list[Any]) -> None:
        super().__init__(original)
        self.original = original

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, ([hook for hook in self if not isinstance(hook, _Hook)],)


class MoveHooks:
    """Appends to `moves` each time a use moves from one node to another, until `detach`."""

    def __init__(self, modules: Iterable[Any], moves: list[Move], warnings: list[str]) -> None:
        from ..fx.compat import CREATE_HOOKS, REPLACE_HOOKS

        self._moves = moves
        # The nodes of each graph, by name.
        self._nodes: dict[Any, dict[str, Any]] = {}
        self._attached: list[tuple[weakref.ref[Any], str, _Hook]] = []
        for module in {id(each): each for each in map(resolved, modules)}.values():
            if not isinstance(module, Released):
                self._attach(module, REPLACE_HOOKS, _Hook(self._replaced, warnings))
                self._attach(module, CREATE_HOOKS, _Hook(self._created, warnings))

    def _attach(self, module: Any, name: str, hook: _Hook) -> None:
        if (hooks := vars(module).get(name)) is None:
            return
        if not isinstance(hooks, _HookList):
            hooks = vars(module)[name] = _HookList(hooks)
        hooks.append(hook)
        self._attached.append((weakref.ref(module), name, hook))

    def detach(self) -> None:
        for attached, name, hook in self._attached:
            if (module := attached()) is None:
                continue
            hooks = vars(module).get(name, [])
            hooks[:] = [other for other in hooks if other is not hook]
            if isinstance(hooks, _HookList) and not any(isinstance(h, _Hook) for h in hooks):
                hooks.original[:] = hooks
                vars(module)[name] = hooks.original
        self._attached.clear()
        self._nodes.clear()

    def _created(self, node: Any) -> None:
        if node.graph in self._nodes:
            self._nodes[node.graph][node.name] = node

    def _replaced(self, old: Any, new: str, user: Any) -> None:
        # The hook is given only the new node's name. It also fires when a node is renamed.
        nodes = self._nodes.get(old.graph)
        if nodes is None:
            nodes = self._nodes[old.graph] = {node.name: node for node in old.graph.nodes}
        node = nodes.get(new)
        if node is None or node.name != new:
            nodes[new] = old
        elif node is not old and (not self._moves or self._moves[-1][:2] != (old, node)):
            self._moves.append(Move(old, node, node in old.all_input_nodes))
