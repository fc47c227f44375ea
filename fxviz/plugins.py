"""What another package needs to add a source to fxviz.

Subclass `Reader`, build graphs with `GraphBuilder`, and either call `register` or name the class
in an entry point of the group `fxviz.readers`. The manual's page on plug-ins has a whole example.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal, TypeVar

from .graph import Graph, for_users
from .model.assembler import leaves
from .model.errors import FxvizError, shortened
from .model.finding import Finding, FindingKind, Severity
from .model.graph import Node
from .model.parts import Frame, Ref, Text, Value
from .ops import builder
from .readers.reader import File, Reader
from .registry import register

__all__ = ["File", "GraphBuilder", "Reader", "register"]

Shape = Sequence[int | str]
_Self = TypeVar("_Self", bound="GraphBuilder")
_WEIGHTS = ("parameter", "buffer", "constant")
_LONGEST_TEXT = 2000
_DEEPEST_ARGUMENT = 32


class GraphBuilder(builder.GraphBuilder):
    """Builds one graph, a node at a time, in the order in which the nodes run.

    A method that adds a node returns a reference to its result, which later nodes take as an
    argument. A name that is taken gets a number, as in `relu (2)`. A shape is a sequence of whole
    numbers, with a string for a size that varies. Leave out a shape or dtype that is not known.

    Args:
        name: The graph's name, which the viewer shows.
        kind: What it was read from, such as the name of your format. It becomes `Graph.kind`.

    Raises:
        FxvizError: From any method, for a bad argument, for a call after `finish`, or past
            `FXVIZ_MAX_NODES` or `FXVIZ_MAX_NESTING`.

    Example:
        ```python
        builder = GraphBuilder("tiny")
        x = builder.input("x", shape=(1, 4), dtype="float32")
        w = builder.weight("fc.weight", shape=(8, 4), dtype="float32")
        y = builder.call("linear", {"input": x, "weight": w}, shape=(1, 8), module="fc")
        builder.output(y)
        graph = builder.finish()
        ```
    """

    def __init__(self, name: str, kind: str = "plugin") -> None:
        graph = Graph(_name(name, "A graph's name"), _name(kind, "A graph's kind"), ("forward",))
        super().__init__(graph, f"The graph {name!r} has")
        self._start({})

    def _start(self, enclosing: Mapping[int, Any]) -> None:
        self._enclosing = enclosing
        # By the identity of each reference that was handed out, since ids repeat across graphs.
        self._given: dict[int, tuple[Ref, Node]] = {}
        self._inner: list[GraphBuilder] = []
        self._finished = self._has_output = False

    def input(
        self,
        name: str,
        *,
        shape: Shape | None = None,
        dtype: str | None = None,
        outer: Ref | None = None,
    ) -> Ref:
        """Add an input of the graph.

        Args:
            name: Its name.
            shape: Its sizes, such as `("batch", 3, 224, 224)`.
            dtype: The type of its elements, such as `"float32"`.
            outer: In a subgraph, the value of the enclosing graph that it stands for.

        Returns:
            A reference to it.

        Example:
            ```python
            x = builder.input("x", shape=("batch", 4), dtype="float32")
            ```
        """
        if outer is not None and id(outer) not in self._enclosing:
            raise FxvizError(
                f"The input {name!r} has outer={_shown(outer)}, which is no value of an enclosing "
                "graph. Pass a reference from the builder whose subgraph() made this one."
            )
        node = self._add(name, "placeholder", name, _outputs(name, shape, dtype))
        self.set_role(node, "input")
        node.outer = outer
        return self._give(node)

    def weight(
        self,
        name: str,
        *,
        shape: Shape | None = None,
        dtype: str | None = None,
        role: Literal["parameter", "buffer", "constant"] = "parameter",
    ) -> Ref:
        """Add a stored tensor. The viewer draws it as a row inside the call that reads it.

        Args:
            name: Its dotted name. What stands before the last dot is its module.
            shape: Its sizes.
            dtype: The type of its elements.
            role: `"parameter"`, `"buffer"` or `"constant"`.

        Returns:
            A reference to it.

        Example:
            ```python
            w = builder.weight("encoder.fc.weight", shape=(8, 4), dtype="float32")
            ```
        """
        if role not in _WEIGHTS:
            raise FxvizError(f"The weight {name!r} has the role {role!r}. Use one of {_WEIGHTS}.")
        node = self._add(name, "placeholder", name, _outputs(name, shape, dtype))
        self.set_role(node, role, name)
        return self._give(node)

    def call(
        self,
        target: str,
        args: Mapping[str, Any] | Sequence[Any] = (),
        *,
        name: str | None = None,
        shape: Shape | None = None,
        shapes: Sequence[Shape | None] | None = None,
        dtype: str | None = None,
        module: str = "",
    ) -> Ref:
        """Add a call of an operator.

        Args:
            target: The operator. One with torch's name and order of arguments, such as `"conv2d"`
                or `"aten.mm.default"`, gets its colour and its FLOPs.
            args: The arguments by name, or a list, whose items are named `arg0`, `arg1` and so
                on. Each reference in them, also in a list or dict, is an edge. Numbers, strings,
                booleans and None are kept, and anything else is kept as its `repr`.
            name: The node's name. By default, the target.
            shape: The sizes of its result.
            shapes: In place of `shape`, the sizes of each of several results. See `pick`.
            dtype: The type of the results' elements.
            module: The dotted path of the module that makes the call. The viewer groups by it.

        Returns:
            A reference to its result, or to all of several.

        Example:
            ```python
            y = builder.call("softmax", {"input": x, "dim": -1}, shape=(1, 8), module="head")
            ```
        """
        name = _name(target, "A call's target") if name is None else name
        if not isinstance(module, str):
            raise FxvizError(f"The module of {name!r} is {module!r}. Pass a path such as 'a.b'.")
        if isinstance(args, list | tuple):
            args = {f"arg{index}": value for index, value in enumerate(args)}
        if not isinstance(args, Mapping):
            raise FxvizError(f"The arguments of {name!r} are {_shown(args)}. Pass a dict or list.")
        if shapes is None:
            outputs = _outputs(name, shape, dtype)
        elif shape is None and isinstance(shapes, list | tuple):
            outputs = [_tensor(name, each, dtype) for each in shapes]
        else:
            raise FxvizError(f"Give {name!r} either one shape, or a list of them as shapes.")
        plain = self._plain(args, name)
        node = self._add(name, "call_function", _name(target, "A call's target"), outputs)
        self.set_arguments(node, plain)
        self.set_look(node)
        node.scope = self.scope(module)
        return self._give(node, 0 if len(outputs) <= 1 else None)

    def pick(self, results: Ref, index: int) -> Ref:
        """Refer to one of a call's several results. It adds no node.

        Args:
            results: What `call` returned when it was given `shapes`.
            index: Which result, from 0.

        Returns:
            A reference to that result.

        Example:
            ```python
            halves = builder.call("chunk", [x, 2], shapes=[(2, 4), (2, 4)])
            second = builder.pick(halves, 1)
            ```
        """
        node = self._maker(results, "pick()")
        count = max(len(node.outputs), 1)
        if type(index) is not int or not 0 <= index < count:
            raise FxvizError(
                f"{node.name!r} has no result {index!r}. Pick one from 0 to {count - 1}, or give "
                "the call more shapes."
            )
        return self._give(node, index)

    def output(self, *results: Any) -> None:
        """Say what the graph returns. Call it at most once.

        Args:
            *results: References. A subgraph's stand for its caller's results, in order.

        Example:
            ```python
            builder.output(logits, hidden)
            ```
        """
        if self._has_output:
            raise FxvizError(
                f"The graph {self.graph.name!r} has an output already. Pass all of its results "
                "to one call of output()."
            )
        for result in leaves(results):
            if result is not None:
                self._maker(result, "output()")
        args = self._plain({"result": results}, "output")
        self.set_arguments(self._add("output", "output", "output", []), args)
        self._has_output = True

    def subgraph(self: _Self, call: Ref, name: str) -> _Self:
        """Start a graph inside a call, such as a branch or a loop's body.

        Args:
            call: What `call` returned. One call may have several subgraphs.
            name: The subgraph's name.

        Returns:
            A builder for it, which is finished when this one is.

        Example:
            ```python
            loop = builder.call("repeat", {"input": x, "times": 3})
            body = builder.subgraph(loop, "body")
            body.output(body.call("relu", [body.input("x", outer=x)]))
            ```
        """
        self._check_open()
        caller = self._maker(call, "subgraph()")
        if caller.op != "call_function":
            raise FxvizError(f"{caller.name!r} is not a call. Pass subgraph() what call() gave.")
        inner = self.nest(caller, _name(name, "A subgraph's name"))
        inner._start(self._given)
        # Its caller gets it now, so that subgraphs keep their order and their names differ.
        caller.subgraphs.append(inner.graph)
        self._inner.append(inner)
        return inner

    def finding(
        self,
        kind: FindingKind,
        severity: Severity,
        title: str,
        *,
        detail: str = "",
        advice: str = "",
        nodes: Sequence[Ref] = (),
        source: Frame | None = None,
    ) -> None:
        """Add a finding, which `Document.findings`, the command and the page rank with the rest.

        Args:
            kind: One of the kinds that `fxviz.Finding` lists.
            severity: `"error"`, `"warning"` or `"info"`.
            title: One sentence that makes sense alone, with its figure.
            detail: The evidence.
            advice: What to try.
            nodes: References to the nodes that it is about.
            source: The user's line.

        Example:
            ```python
            builder.finding("fallback", "warning", "The chip lacks 1 softmax.", nodes=[y])
            ```
        """
        self._check_open()
        marked = [self._maker(ref, "finding()") for ref in nodes]
        found = Finding(kind, severity, title, detail, advice, self.graph.root, marked, source)
        found.add_to([])

    def finish(self) -> Graph:
        """End the graph and its subgraphs. Nothing can be added afterwards.

        Returns:
            The graph, for `Reader.read` to return.

        Example:
            ```python
            return builder.finish()
            ```
        """
        if not self._finished:
            self._finished = True
            for inner in self._inner:
                inner.finish()
            self.graph.link_users()
            if self.graph.caller:
                self.bind_results()
        return for_users(self.graph)

    def _give(self, node: Node, output: int | None = 0) -> Ref:
        ref = Ref(node.id, output)
        self._given[id(ref)] = (ref, node)
        return ref

    def _check_open(self) -> None:
        if self._finished:
            raise FxvizError(
                f"The graph {self.graph.name!r} is finished. Add every node before finish()."
            )

    def _add(self, name: str, op: str, target: str, outputs: list[Value]) -> Node:
        self._check_open()
        node = self.add(_name(name, "A node's name"), op, target)
        node.outputs = outputs
        return node

    def _maker(self, ref: Any, user: str) -> Node:
        if id(ref) not in self._given:
            raise FxvizError(
                f"{user} was given {_shown(ref)}, which is no value of the graph "
                f"{self.graph.name!r}. Pass what this builder returned. A subgraph takes an outer "
                "value through input(outer=...)."
            )
        return self._given[id(ref)][1]

    def _plain(self, value: Any, user: str, depth: int = 0) -> Any:
        """A copy of an argument in the types that a Document can save."""
        if depth > _DEEPEST_ARGUMENT:
            raise FxvizError(
                f"An argument of {user!r} is nested more than {_DEEPEST_ARGUMENT} deep, or holds "
                "itself. Pass a flatter one."
            )
        if isinstance(value, Ref):
            self._maker(value, repr(user))
            return value
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, Real):
            return int(value) if isinstance(value, Integral) else float(value)
        if isinstance(value, str) and len(value) <= _LONGEST_TEXT:
            return str(value)
        if isinstance(value, Mapping):
            return {str(key): self._plain(item, user, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self._plain(item, user, depth + 1) for item in value]
            return items if isinstance(value, list) else tuple(items)
        return Text(shortened(repr(value), _LONGEST_TEXT))


def _shown(value: Any) -> str:
    return shortened(repr(value), 80)


def _name(name: Any, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise FxvizError(f"{what} is {_shown(name)}. Pass a string that is not empty.")
    return str(name)


def _outputs(name: str, shape: Any, dtype: Any) -> list[Value]:
    return [] if shape is None and dtype is None else [_tensor(name, shape, dtype)]


def _size(size: Any) -> int | str:
    """A string of digits is a number, since it would otherwise pass for a size that varies."""
    if isinstance(size, str):
        return int(size) if size.isdecimal() else str(size)
    return operator.index(size)


def _tensor(name: str, shape: Any, dtype: Any) -> Value:
    if not isinstance(dtype, str | None):
        raise FxvizError(f"The dtype of {name!r} is {_shown(dtype)}. Pass a name, as 'float32'.")
    if shape is None:
        return Value("tensor", dtype)
    try:
        sizes = tuple(map(_size, shape))
        valid = all(isinstance(size, str) or 0 <= size < 2**63 for size in sizes)
    except (TypeError, ValueError):
        valid = False
    if not valid or isinstance(shape, str | Mapping):
        raise FxvizError(
            f"The shape of {name!r} is {_shown(shape)}. Pass whole numbers from 0 up, with a "
            "string for a size that varies, as in ('batch', 3)."
        )
    return Value("tensor", dtype, sizes)
