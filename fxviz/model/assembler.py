"""Puts a graph together, node by node, whatever it is read from.

An `Assembler` fills one Graph. It makes ids, references, users, roles, looks and scopes, and
enforces the limits on nodes and nesting. It checks nothing else, since fxviz's own readers call
it for every node of a large graph. `plugins.GraphBuilder` adds methods that do check.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any, TypeVar

from .errors import FxvizError, check_limit, limit, one_line
from .finding import Finding
from .graph import Graph, Node
from .parts import Look, Ref, Role, Scope
from .privacy import public

_Self = TypeVar("_Self", bound="Assembler")
_OUTPUT = Look("output", "output")
_CONTAINERS = frozenset({list, tuple, dict, slice})
# Each scope spells out its whole path, so memory grows with the square of the depth.
_DEEPEST_SCOPE = 64
# Equal looks are one object, which is hashed once when the graph is saved.
_look = lru_cache(maxsize=4096)(Look)


class Assembler:
    """Fills `graph`. The message for a limit starts with `whose`, such as "model.pt2 has"."""

    def __init__(self, graph: Graph, whose: str = "This graph has") -> None:
        self.graph, self._prefix, self._depth = graph, graph.prefix, 0
        # A graph's subgraphs share all of these with it.
        self._whose, self._most = whose, limit("NODES")
        self._ids: set[str] = set()
        self._repeats: dict[str, int] = {}
        self._scopes: dict[str, Scope] = {}

    def expect(self, count: int) -> None:
        """Refuse at once, and not after the work, if `count` more nodes would be too many."""
        if len(self._ids) + count > self._most:
            check_limit("NODES", len(self._ids) + count, self._whose)

    def add(self, name: str, op: str, target: str, look: Look = _OUTPUT) -> Node:
        """Append a node. A name that is taken becomes `name (2)`, `name (3)` and so on."""
        id = self._prefix + name
        if id in self._ids:
            wanted, stem = id, name
            while id in self._ids:
                count = self._repeats[wanted] = self._repeats.get(wanted, 1) + 1
                name = f"{stem} ({count})"
                id = self._prefix + name
        role: Role | None = "output" if op == "output" else None
        return self.adopt(Node(id, name, self.graph, op, target, look, role))

    def is_free(self, name: str) -> bool:
        """Whether `add` would keep this name as it is."""
        return self._prefix + name not in self._ids

    def adopt(self, node: Node) -> Node:
        """Append a finished node whose name is free, such as a copy from an earlier stage."""
        if len(self._ids) >= self._most:
            self.expect(1)
        self._ids.add(node.id)
        self.graph.nodes.append(node)
        return node

    def set_arguments(self, node: Node, args: dict[str, Any]) -> None:
        """Give a node its arguments, and an edge for each Ref at any depth in them."""
        refs: list[tuple[str, Ref]] = []
        for name, value in args.items():
            if type(value) is Ref:
                refs.append((name, value))
            elif type(value) in _CONTAINERS:
                _collect(name, value, refs)
        node.args, node.refs = args, refs

    def set_role(self, node: Node, role: Role, path: str = "") -> None:
        """Make a node an input or a weight. `path` is a weight's dotted name in its model."""
        node.role = role
        if role == "input":
            node.look = Look("input", node.name)
        else:
            owner, _, name = path.rpartition(".")
            node.look, node.scope = _look("weight", name or node.name), self.scope(owner)

    def set_look(self, node: Node, label: str | None = None) -> None:
        """Say how a call is drawn, once it has its target and arguments.

        This layer knows no operator, so it draws a plain box. `ops/` overrides that.
        """
        node.look = Look("op", label or node.target)

    def set_pick(self, node: Node, source: Ref, index: Any) -> None:
        """Make a node the `getitem` that takes `source`, which is its maker's result[index]."""
        node.args, node.refs = {"self": source, "index": index}, [("self", source)]
        node.look = _look(
            "pick", "getitem", public(str(index)) if type(index) is int else str(index)
        )

    def scope(self, path: str, type: str | None = None) -> Scope | None:
        """Give the scope of a module, from its dotted path alone. The root has none."""
        if not path or (type is None and path in self._scopes):
            return self._scopes.get(path) if path else None
        *outer, _ = path.split(".", _DEEPEST_SCOPE)
        parent = None
        for count in range(1, len(outer) + 1):
            if start := ".".join(outer[:count]):
                parent = self._scopes.get(start) or Scope(parent, start)
        return Scope(parent, path, type)

    def called_scope(self, parent: Scope | None, path: str, type: str, key: str) -> Scope:
        """Give the scope of one entry in `nn_module_stack`. A later call's key ends in `@n`."""
        number = key.rpartition("@")[2] if "@" in key else ""
        if parent is not None and parent.path == path:
            return parent
        scope = Scope(parent, path, type, int(number) if number.isdecimal() else 0)
        self._scopes.setdefault(path, scope)
        return scope

    def warn(self, node: Node, label: str, text: str) -> None:
        """Add a finding about a node that was read in part. `text` follows the node's name."""
        root, title = self.graph.root, public(f"Node {node.id!r} ") + text + public(".")
        finding = Finding("unchecked", "info", title, graph=root, nodes=[node], label=label)
        finding.add_to(root.warnings, severity="warning")

    def degrade(self, node: Node, error: Exception, text: str = "") -> None:
        """Keep a node whose reading failed, with a warning. An FxvizError is raised again."""
        if isinstance(error, FxvizError):
            raise error
        text = text or "could not be fully described"
        self.warn(node, "Not fully read", public(f"{text} (") + one_line(error) + public(")"))

    def can_nest(self) -> bool:
        """Whether `nest` would stay within the limit."""
        return self._depth < limit("NESTING")

    def nest(self: _Self, caller: Node, name: str, kind: str = "subgraph") -> _Self:
        """Make a builder for a subgraph, which is added to `caller` when that builder is closed."""
        check_limit("NESTING", self._depth + 1, self._whose)
        taken, free, count = {body.name for body in caller.subgraphs}, name, 1
        while free in taken:
            count += 1
            free = f"{name} ({count})"
        inner = copy(self)
        inner.graph = type(self.graph)(free, kind, self.graph.path, caller)
        inner._prefix, inner._depth = inner.graph.prefix, self._depth + 1
        return inner

    def bind_inputs(self, operands: Sequence[Any], padded: bool = False) -> None:
        """Tie a subgraph's inputs to the caller's values, if there is one for each.

        With `padded`, inputs that stand for no outer value come first.
        """
        inputs = [n for n in self.graph.nodes if n.op == "placeholder" and n.role == "input"]
        if padded:
            operands = [*[None] * (len(inputs) - len(operands)), *operands]
        if len(operands) == len(inputs):
            for input, operand in zip(inputs, operands, strict=True):
                input.outer = operand if isinstance(operand, Ref) else None

    def bind_results(self) -> None:
        """Say that what a subgraph returns is what its caller returns."""
        returned = leaves([node.args for node in self.graph.nodes if node.op == "output"])
        self.graph.results = [value if isinstance(value, Ref) else None for value in returned]

    def close(self) -> Graph:
        """Fill in each node's users, and hand a subgraph to its caller."""
        self.graph.link_users()
        if self._depth and self.graph.caller:
            self.graph.caller.subgraphs.append(self.graph)
        return self.graph


def leaves(value: Any) -> list[Any]:
    """Flatten a nested argument, in pytree order."""
    if not isinstance(value, list | tuple | dict):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return [leaf for part in parts for leaf in leaves(part)]


def _collect(name: str, value: Any, refs: list[tuple[str, Ref]]) -> None:
    if type(value) is slice:
        value = (value.start, value.stop, value.step)
    for part in value.values() if type(value) is dict else value:
        if type(part) is Ref:
            refs.append((name, part))
        elif type(part) in _CONTAINERS:
            _collect(name, part, refs)
