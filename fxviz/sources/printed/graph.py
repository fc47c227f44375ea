"""A listing into a Graph, one node for each node that was printed."""

from __future__ import annotations

import re
import warnings

from ...ops.builder import GraphBuilder
from ...schema.bulk import in_bulk
from ...schema.errors import FxvizError, one_line
from ...schema.graph import Graph, Node
from ...schema.parts import Code, Frame, Look, Ref, Text
from . import roles
from .arguments import TEXT_LENGTH, Arguments
from .bodies import Body, passed_bodies
from .inputs import Input, read_header
from .listing import Listing, find_listings
from .picks import resolve_picks
from .statements import Call, Statement, read_call, read_return, split_statement
from .targets import function_target
from .values import read_ranges, read_value

_MOST_SHOWN = 100_000
# A class is read once for each call, so a few nested lines can stand for any number of nodes.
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
        graph.warnings.append(f"The text of {graph.name!r} holds more graphs than the one shown.")


def fill_listing(graph: Graph, listing: Listing, text: str, whose: str) -> None:
    """Raises FxvizError only for too many nodes, in a message that starts with `whose`."""
    try:
        # The parser warns of odd escapes and numbers, which are not the user's code.
        with in_bulk(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            builder = GraphBuilder.filling(graph, whose)
            _Level(builder, listing, _Budget(), True).fill()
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
    node = GraphBuilder.filling(graph).add("text", "call_function", "text", Look("op", "text"))
    node.blocks = (block,)
    graph.summary["Text"] = block
    graph.warnings.append(f"{graph.name!r} could not be parsed ({reason}), so it is shown as text.")


class _Budget:
    """Counts the nodes that come from reading a class again."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.repeated = 0

    def allows(self, listing: Listing) -> bool:
        if id(listing) not in self.seen:
            self.seen.add(id(listing))
            return True
        self.repeated += len(listing.statements) + listing.definition.count(",") + 1
        return self.repeated <= _MAX_REPEATED


class _Level:
    """Reads the nodes of one graph or subgraph."""

    def __init__(self, builder: GraphBuilder, listing: Listing, budget: _Budget, top: bool) -> None:
        self.builder, self.listing, self.budget = builder, listing, budget
        self.warnings = builder.graph.root.warnings
        self.header = read_header(listing)
        self.bindings = roles.input_bindings(self.header) if top else {}
        self.bindings |= roles.signature_bindings(listing.trailer)
        self.variables: dict[str, Ref] = {}
        # The nested class that each `get_attr` names, by the node's id.
        self.attributes: dict[str, str] = {}
        self.operators: set[str] = set()

    def fill(self) -> None:
        self.builder.expect(len(self.header.inputs) + len(self.header.body))
        for input in self.header.inputs:
            self._input(input)
        for line, source in self.header.body:
            self._statement(line, source)
        resolve_picks(self.builder, self.operators)
        name = self.builder.graph.prefix.rstrip("/") or self.builder.graph.name
        if self.header.damaged:
            self.warnings.append(f"The `def` of {name!r} is damaged, so inputs may be missing.")
        if not self.listing.returned:
            self.warnings.append(f"The text of {name!r} ends before its `return`.")
        elif skipped := self.listing.skipped:
            self.warnings.append(
                f"Lines inside {name!r} are not part of it and were skipped ({len(skipped)}). "
                f"The first is {skipped[0][:80]!r}."
            )

    def _add(self, name: str, op: str, target: str, annotation: str) -> Node:
        node = self.builder.add(name, op, target)
        if annotation and (value := read_value(annotation)):
            node.outputs = [value]
        return node

    def _input(self, input: Input) -> None:
        node = self._add(input.name, "placeholder", input.target, input.annotation)
        if input.default is not None:
            default = Arguments(Call("placeholder", "", "", [input.default]), {})
            node.args = {"default": default.values["arg0"]}
        self.builder.set_role(node, *self.bindings.get(input.name, roles.Binding("input")))
        self.variables[input.name] = Ref(node.id)

    def _statement(self, line: str, source: list[Frame]) -> None:
        returns = self.listing.returned and line is self.listing.statements[-1][0]
        statement = Statement("output", "", line) if returns else split_statement(line)
        op, target = ("output", "output") if returns else ("call_function", "")
        node = self._add(statement.name or "text", op, target, statement.annotation)
        node.source = source
        try:
            if returns:
                call = read_return(line, self.header.leaves)
            else:
                call = read_call(statement, self.variables)
            arguments = Arguments(call, self.variables)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            self._degrade(node, statement.code, error)
        else:
            node.op, node.target = call.op, call.target
            # An argument that stays text has edges too, which its value does not show.
            node.args, node.refs = arguments.values, arguments.refs
            if arguments.missing:
                text = f"reads {arguments.missing[0]!r}, which the text does not define"
                self.builder.warn(node, "Missing input", text)
            self._call(node, call)
        if statement.code.startswith("torch.ops."):
            self.operators.add(node.id)
        if node.role is None and node.name in self.bindings:
            node.role = self.bindings[node.name].role
        if statement.name:
            self.variables[statement.name] = Ref(node.id)

    def _call(self, node: Node, call: Call) -> None:
        is_child = call.target in self.listing.children
        if call.op == "get_attr" and (is_child or call.target.startswith("lowered_module_")):
            node.look = Look("body", call.target)
            if is_child:
                self.attributes[node.id] = call.target
        elif call.op == "get_attr":
            self.builder.set_role(node, *roles.attribute_binding(call.target))
        elif call.op == "call_module":
            node.look = Look("check" if call.target == "_guards_fn" else "op", call.target)
            node.scope = self.builder.scope(call.target)
            if is_child:
                operands = [] if call.keywords else list(node.args.values())
                self._subgraph(node, Body(call.target, operands), "module")
        elif call.op != "output":
            self.builder.set_look(node, call.label)
            if self.attributes and any(ref.node in self.attributes for _, ref in node.refs):
                for body in passed_bodies(node, len(call.args), self.attributes):
                    self._subgraph(node, body, "subgraph")

    def _subgraph(self, node: Node, body: Body, kind: str) -> None:
        listing = self.listing.children[body.name]
        # Text may be a fragment of anything, so the rest of it is still worth showing.
        if not self.builder.can_nest() or not self.budget.allows(listing):
            text = f"calls {body.name!r}, which is nested too deep or repeated too often to show"
            self.builder.warn(node, "Not fully read", text)
            return
        builder = self.builder.nest(node, body.name, kind)
        _Level(builder, listing, self.budget, False).fill()
        builder.bind_inputs(body.operands, body.padded)
        if body.returns:
            builder.bind_results()
        builder.close()

    def _degrade(self, node: Node, code: str, error: Exception) -> None:
        words = dict.fromkeys(_WORD.findall(code))
        refs = [self.variables[word] for word in words if word in self.variables]
        self.builder.set_arguments(node, {"inputs": refs, "text": Text(code[:TEXT_LENGTH])})
        if node.op != "output":
            callee = _CALLEE.match(code)
            node.target, label = function_target(callee[1]) if callee else ("text", node.name)
            self.builder.set_look(node, label)
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        self.builder.warn(node, "Not fully read", f"could not be parsed ({reason[:200]})")
