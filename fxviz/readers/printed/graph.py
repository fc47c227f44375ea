"""Builds a Graph from a Listing, with one node for each printed statement or row."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ...model.assembler import leaves
from ...model.bulk import in_bulk
from ...model.errors import FxvizError, one_line
from ...model.graph import Graph, Node
from ...model.parts import Code, Frame, Look, Ref, Text
from ...model.privacy import public
from ...ops.backends import mark_call
from ...ops.builder import GraphBuilder
from .arguments import TEXT_LENGTH, Arguments, read_plain
from .inputs import (
    Binding,
    Input,
    attribute_binding,
    delegate_bindings,
    input_bindings,
    read_header,
    signature_bindings,
)
from .listing import Listing, Row, find_listings
from .rows import TABULAR, read_row, row_target
from .runnable import read_script
from .statements import UNREADABLE, PrintedCall, Statement, read_call, read_return, split_statement
from .targets import function_target, is_operator
from .values import read_ranges, read_value, resolve_picks

# The names that torch and ExecuTorch give the subgraphs that they pass to an op.
_BODY = re.compile(
    r"(lowered_module|submod|(true|false|body|\w+_cond|\w+_body|\w+_combine|fw|joint|mask)_graph"
    r"|(repeated_)?subgraph|wrap_body|map_body|cond_(true|false|fn)|(body|mask|scan_combine)_fn"
    r"|(fwd|bwd)_body|score_mod|sdpa_(score|mask))_?\d+"
)


class PrintedBody(NamedTuple):
    name: str
    operands: list[Any]
    # Whether its outputs are the caller's. That is false for a loop's condition or a score
    # function.
    returns: bool = True
    # Whether inputs that stand for no outer value come before the operands.
    padded: bool = False


def names_a_body(target: str) -> bool:
    """Guess from its name whether a `get_attr` is a subgraph and not a tensor."""
    return bool(_BODY.fullmatch(target))


def passed_bodies(node: Node, count: int, attributes: Mapping[str, str]) -> list[PrintedBody]:
    """List the subgraphs that a node is passed, with the operands of each.

    `count` is the number of positional arguments. `attributes` maps a `get_attr` node's id to the
    name of its printed class.
    """
    values = list(node.args.values())
    positional = values[:count]
    flat = leaves(positional)
    found = [
        (position, attributes[value.node])
        for position, value in enumerate(flat + leaves(values[count:]))
        if isinstance(value, Ref) and value.node in attributes
    ]
    op = node.target.removeprefix("higher_order.")
    bodies = []
    for index, (_, name) in enumerate(found):
        if op.startswith("flex_attention") and count > 1:
            # These take scores and indexes, then the tensors that they closed over.
            closed = positional[-1 if index == len(found) - 1 else -2]
            bodies.append(PrintedBody(name, leaves(closed), returns=False, padded=True))
        else:
            rest = flat[found[-1][0] + (2 if op == "invoke_subgraph" else 1) :]
            bodies.append(PrintedBody(name, rest, not (op.startswith("while_loop") and index == 0)))
    return bodies


_MOST_SHOWN = 100_000
# A class is read again for each call, so a few nested lines could expand to any number of nodes.
_MAX_REPEATED = 500_000
_WORD = re.compile(r"'[^']*'|\"[^\"]*\"|(?<![\w.])(\w+)\b(?! = )")
_CALLEE = re.compile(r"(torch\.[\w.]+)\(")


def fill_graph(graph: Graph, text: str) -> None:
    """Read the first module in `text` into `graph`. What cannot be parsed is kept as text."""
    listings = find_listings(text)
    if not listings:
        _keep_text(graph, text, "it has no `def forward`")
        return
    try:
        fill_listing(graph, listings[0], text, "it has")
    except FxvizError as error:
        _keep_text(graph, text[:_MOST_SHOWN], str(error).rstrip("."))
    if len(listings) > 1:
        graph.warnings.append(
            public(f"The text of {graph.name!r} holds more graphs than the one shown.")
        )


def fill_listing(graph: Graph, listing: Listing, text: str, whose: str) -> None:
    """Fill a graph from a Listing, or show it as text if parsing fails.

    Raise FxvizError only for too many nodes, with a message that starts with `whose`.
    """
    try:
        # `ast.parse` warns of odd escapes and numbers, but this is not the user's code.
        with in_bulk(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            builder = GraphBuilder(graph, whose)
            _PrintedGraphReader(builder, listing, _RepeatLimit(), True).fill()
            builder.close()
        graph.ranges = read_ranges(listing.trailer)
    except FxvizError:
        raise
    except Exception as error:
        _keep_text(graph, text, one_line(error))
    if not graph.nodes:
        _keep_text(graph, text, "it has no nodes")


def _keep_text(graph: Graph, text: str, reason: str) -> None:
    block = Code("Text", text)
    graph.nodes = []
    node = GraphBuilder(graph).add("text", "call_function", "text", Look("op", "text"))
    node.blocks = (block,)
    graph.summary["Text"] = block
    graph.warnings.append(
        public(f"{graph.name!r} could not be parsed (")
        + reason
        + public("), so it is shown as text.")
    )


class _RepeatLimit:
    """Limits the number of nodes that come from reading a class more than once."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.repeated = 0

    def allows(self, listing: Listing) -> bool:
        if id(listing) not in self.seen:
            self.seen.add(id(listing))
            return True
        self.repeated += len(listing.statements) + len(listing.rows)
        self.repeated += listing.definition.count(",") + 1
        return self.repeated <= _MAX_REPEATED


class _PrintedGraphReader:
    """Reads the nodes of one graph or subgraph."""

    def __init__(
        self, builder: GraphBuilder, listing: Listing, budget: _RepeatLimit, top: bool
    ) -> None:
        self.builder, self.listing, self.budget = builder, listing, budget
        self.warnings = builder.graph.root.warnings
        self.header = read_header(listing)
        self.script = read_script(listing.trailer)
        self.bindings = input_bindings(self.header) if top else {}
        self.bindings |= signature_bindings(listing.trailer)
        self.variables: dict[str, Ref] = {}
        # The nested class that each `get_attr` names, by the node's id.
        self.attributes: dict[str, str] = {}
        self.operators: set[str] = set()
        # The variables that a fragment reads but does not define.
        self.undefined: list[str] = []

    def fill(self) -> None:
        listing, header = self.listing, self.header
        self.builder.expect(len(listing.rows) or len(header.inputs) + len(header.body))
        for row in listing.rows:
            self._row(row)
        for place, input in enumerate(() if listing.rows else header.inputs):
            node = self._input(input)
            if value := self.script.input(input.target, place, len(header.inputs)):
                node.outputs = node.outputs or [value]
        last = header.body[-1][0] if header.body else None
        for line, source in header.body:
            if line is last or not self._plain(line, source):
                self._statement(line, source, line is last)
        resolve_picks(self.builder, self.operators)
        self._report()

    def _report(self) -> None:
        name = self.builder.graph.prefix.rstrip("/") or self.builder.graph.name
        if self.header.damaged:
            self.warnings.append(
                public(f"The `def` of {name!r} is damaged, so inputs may be missing.")
            )
        if self.undefined:
            self.warnings.append(
                public(
                    f"The text of {name!r} starts in mid-graph. Values from above it, such as "
                    f"{self.undefined[0]!r}, are shown as inputs."
                )
            )
        if not self.listing.returned:
            self.warnings.append(public(f"The text of {name!r} ends before its `return`."))
        elif skipped := self.listing.skipped:
            self.warnings.append(
                public(
                    f"Lines inside {name!r} are not part of it and were skipped ({len(skipped)}). "
                    "The first is "
                )
                + repr(skipped[0][:80])
                + public(".")
            )

    def _add(self, name: str, op: str, target: str, annotation: str | None) -> Node:
        node = self.builder.add(name, op, target)
        if annotation and (value := read_value(annotation)):
            node.outputs = [value]
        if name in self.bindings and op != "output":
            node.role = self.bindings[name].role
        return node

    def _input(self, input: Input) -> Node:
        node = self._add(input.name, "placeholder", input.target, input.annotation)
        if input.default is not None:
            default = Arguments(PrintedCall("placeholder", "", "", [input.default]), {})
            node.args = {"default": default.values["arg0"]}
        self.builder.set_role(node, *self.bindings.get(input.name, Binding("input")))
        self.variables[input.name] = Ref(node.id)
        return node

    def _plain(self, line: str, source: list[Frame]) -> bool:
        """Add a statement by the fast path, or return False if it needs `_statement`."""
        plain = read_plain(line, self.variables)
        if plain is None:
            return False
        name, annotation, callee, call, values, refs = plain
        # A call that is passed a subgraph needs its count of positional arguments.
        if self.attributes and self._reads_body(refs):
            return False
        node = self._add(name, call.op, call.target, annotation)
        node.source, node.args, node.refs = source, values, refs
        self.builder.set_look(node, call.label)
        if callee.startswith("torch.ops."):
            self.operators.add(node.id)
        self.variables[name] = Ref(node.id)
        return True

    def _statement(self, line: str, source: list[Frame], is_last: bool) -> None:
        returns = is_last and self.listing.returned
        statement = Statement("output", "", line) if returns else split_statement(line)

        def parse() -> PrintedCall:
            if returns:
                return read_return(line, self.header.leaves)
            if is_last and self.listing.cut:
                raise ValueError("its line is cut short")
            return read_call(statement, self.variables)

        if statement.name or not (is_last and self.listing.cut):
            node = self._node(statement, "output" if returns else "call_function", parse)
            node.source = source
            if statement.code.lstrip("( ").startswith("torch.ops."):
                self.operators.add(node.id)

    def _row(self, row: Row) -> None:
        kind = self.listing.kind
        if row.op == "placeholder":
            input = Input(row.name, row.target or row.name, row.annotation)
            with suppress(*UNREADABLE):
                input.default = next(iter(read_row(row, kind).args), None)
            self._input(input)
            return
        statement = Statement(row.name, row.annotation, f"{row.args} {row.kwargs}".strip())
        node = self._node(statement, row.op, partial(read_row, row, kind), row_target(row, kind))
        if is_operator(row.target, kind == TABULAR) and row.op == "call_function":
            self.operators.add(node.id)

    def _node(
        self,
        statement: Statement,
        op: str,
        parse: Callable[[], PrintedCall],
        named: tuple[str, str] | None = None,
    ) -> Node:
        """Add the node for a statement.

        If parsing fails, use `op` and `named`, a (target, label).
        """
        name = statement.name or "text"
        try:
            call = parse()
            arguments = Arguments(call, self.variables)
            if arguments.missing and self.listing.headless:
                for variable in dict.fromkeys(arguments.missing):
                    self.undefined.append(self._input(Input(variable, variable)).name)
                arguments = Arguments(call, self.variables)
        except UNREADABLE as error:
            node = self._add(name, op, op, statement.annotation)
            self._degrade(node, statement.code, error, named)
        else:
            node = self._add(name, call.op, call.target, statement.annotation)
            # Take the edges from the parser, since an argument that is kept as text hides them.
            node.args, node.refs = arguments.values, arguments.refs
            if arguments.missing:
                text = f"reads {arguments.missing[0]!r}, which the text does not define"
                self.builder.warn(node, "Missing input", text)
            self._call(node, call)
        if statement.name:
            self.variables[statement.name] = Ref(node.id)
        return node

    def _reads_body(self, refs: Sequence[tuple[str, Ref]]) -> bool:
        return any(ref.node in self.attributes for _, ref in refs)

    def _call(self, node: Node, call: PrintedCall) -> None:
        is_child = call.target in self.listing.children
        if call.op == "get_attr":
            self._attribute(node, is_child)
        elif call.op == "call_module":
            node.look = Look("check" if call.target == "_guards_fn" else "op", call.target)
            node.scope = self.builder.scope(call.target)
            if is_child:
                operands = [] if call.keywords else list(node.args.values())
                self._subgraph(node, PrintedBody(call.target, operands), "module")
        elif call.op != "output":
            self.builder.set_look(node, call.label)
            if self.attributes and self._reads_body(node.refs):
                for body in passed_bodies(node, len(call.args), self.attributes):
                    self._subgraph(node, body, "subgraph")

    def _attribute(self, node: Node, is_child: bool) -> None:
        target = node.target
        if is_child:
            node.look = Look("body", target)
            self.attributes[node.id] = target
        elif target in self.script.modules or (not node.outputs and names_a_body(target)):
            node.look = Look("body", target)
        elif stored := self.script.weights.get(target):
            self.builder.set_role(node, stored.role, target)
            node.outputs = node.outputs or ([stored.value] if stored.value else [])
        else:
            self.builder.set_role(node, *attribute_binding(target))

    def _subgraph(self, node: Node, body: PrintedBody, kind: str) -> None:
        listing = self.listing.children[body.name]
        # Warn and go on, since the rest of the text is still worth showing.
        if not self.builder.can_nest() or not self.budget.allows(listing):
            text = f"calls {body.name!r}, which is nested too deep or repeated too often to show"
            self.builder.warn(node, "Not fully read", text)
            return
        builder = self.builder.nest(node, body.name, "partition" if listing.backend else kind)
        level = _PrintedGraphReader(builder, listing, self.budget, False)
        if listing.backend:
            level.bindings = delegate_bindings(level.header, len(body.operands))
        level.fill()
        builder.bind_inputs(body.operands, body.padded)
        if body.returns:
            builder.bind_results()
        inner = builder.close()
        if listing.backend:
            mark_call(node, inner, listing.backend, True)

    def _degrade(
        self, node: Node, code: str, error: Exception, named: tuple[str, str] | None
    ) -> None:
        words = dict.fromkeys(_WORD.findall(code))
        refs = [self.variables[word] for word in words if word in self.variables]
        self.builder.set_arguments(node, {"inputs": refs, "text": Text(code[:TEXT_LENGTH])})
        if node.op != "output":
            callee = _CALLEE.match(code)
            node.target, label = named or (
                function_target(callee[1]) if callee else ("text", node.name)
            )
            self.builder.set_look(node, label)
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        self.builder.warn(
            node, "Not fully read", public("could not be parsed (") + reason[:200] + public(")")
        )
