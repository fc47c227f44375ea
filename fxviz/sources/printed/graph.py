"""A listing into a Graph, one node for each node that was printed."""

from __future__ import annotations

import re
import warnings
from collections import Counter

from ...schema.bulk import in_bulk
from ...schema.contents import unique_name
from ...schema.errors import FxvizError, one_line
from ...schema.graph import Graph, Node
from ...schema.limits import check_limit, limit
from ...schema.parts import Code, Frame, Look, Note, Ref, Text
from . import roles
from .arguments import TEXT_LENGTH, Arguments
from .bodies import Body, connect, passed_bodies
from .inputs import Input, read_header
from .listing import Listing, find_listings
from .picks import resolve_picks
from .statements import Call, Statement, read_call, read_return, split_statement
from .targets import call_look, function_target, look
from .values import read_ranges, read_value

_MOST_SHOWN = 100_000
# A class is read once for each call, so a few nested lines can stand for any number of nodes.
_MAX_REPEATED = 500_000
_OUTPUT = Look("output", "output")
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
            _Level(graph, listing, _Budget(whose), 0).fill()
        graph.ranges = read_ranges(listing.trailer)
    except FxvizError:
        raise
    except Exception as error:
        _keep_text(graph, text, one_line(error))
    if not graph.nodes:
        _keep_text(graph, text, "it has no nodes")


def _keep_text(graph: Graph, text: str, reason: str) -> None:
    block = Code("Text", text)
    id, shown = graph.prefix + "text", look("op", "text")
    graph.nodes = [Node(id, "text", graph, "call_function", "text", shown, blocks=(block,))]
    graph.summary["Text"] = block
    graph.warnings.append(f"{graph.name!r} could not be parsed ({reason}), so it is shown as text.")


class _Budget:
    def __init__(self, whose: str) -> None:
        self.whose = whose
        self.seen: set[int] = set()
        self.repeated = self.nodes = 0

    def spend(self, nodes: int) -> None:
        self.nodes += nodes
        check_limit("NODES", self.nodes, self.whose)

    def allows(self, listing: Listing) -> bool:
        if id(listing) not in self.seen:
            self.seen.add(id(listing))
            return True
        self.repeated += len(listing.statements) + listing.definition.count(",") + 1
        return self.repeated <= _MAX_REPEATED


class _Level:
    """Reads the nodes of one graph or subgraph."""

    def __init__(self, graph: Graph, listing: Listing, budget: _Budget, depth: int) -> None:
        self.graph, self.listing, self.budget, self.depth = graph, listing, budget, depth
        self.prefix = graph.prefix
        self.warnings = graph.root.warnings
        self.header = read_header(listing)
        self.bindings = roles.input_bindings(self.header) if depth == 0 else {}
        self.bindings |= roles.signature_bindings(listing.trailer)
        self.variables: dict[str, Ref] = {}
        self.uses: Counter[str] = Counter()
        # The nested class that each `get_attr` names, by the node's id.
        self.attributes: dict[str, str] = {}
        self.operators: set[str] = set()

    def fill(self) -> None:
        self.budget.spend(len(self.header.inputs) + len(self.header.body))
        for input in self.header.inputs:
            self._input(input)
        for line, source in self.header.body:
            self._statement(line, source)
        resolve_picks(self.graph.nodes, self.operators)
        self.graph.link_users()
        name = self.prefix.rstrip("/") or self.graph.name
        if self.header.damaged:
            self.warnings.append(f"The `def` of {name!r} is damaged, so inputs may be missing.")
        if not self.listing.returned:
            self.warnings.append(f"The text of {name!r} ends before its `return`.")
        elif skipped := self.listing.skipped:
            self.warnings.append(
                f"Lines inside {name!r} are not part of it and were skipped ({len(skipped)}). "
                f"The first is {skipped[0][:80]!r}."
            )

    def _add(self, name: str, annotation: str) -> Node:
        self.uses[name] = count = self.uses[name] + 1
        name = name if count == 1 else f"{name} ({count})"
        node = Node(self.prefix + name, name, self.graph, "call_function", "", _OUTPUT)
        if annotation and (value := read_value(annotation)):
            node.outputs = [value]
        self.graph.nodes.append(node)
        return node

    def _input(self, input: Input) -> None:
        node = self._add(input.name, input.annotation)
        node.op, node.target = "placeholder", input.target
        if input.default is not None:
            default = Arguments(Call("placeholder", "", "", [input.default]), {})
            node.args = {"default": default.values["arg0"]}
        self._bind(node, self.bindings.get(input.name, roles.Binding("input")))
        self.variables[input.name] = Ref(node.id)

    def _bind(self, node: Node, binding: roles.Binding) -> None:
        node.role = binding.role
        if binding.role == "input":
            node.look = Look("input", node.name)
            return
        path, _, name = binding.name.rpartition(".")
        node.look, node.scope = look("weight", name or node.name), roles.named_scope(path)

    def _statement(self, line: str, source: list[Frame]) -> None:
        returns = self.listing.returned and line is self.listing.statements[-1][0]
        statement = Statement("output", "", line) if returns else split_statement(line)
        node = self._add(statement.name or "text", statement.annotation)
        node.source = source
        if returns:
            node.op, node.target, node.role = "output", "output", "output"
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
            node.args, node.refs = arguments.values, arguments.refs
            if arguments.missing:
                text = f"reads {arguments.missing[0]!r}, which the text does not define"
                self._warn(node, "Missing input", text)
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
            node.look = look("body", call.target)
            if is_child:
                self.attributes[node.id] = call.target
        elif call.op == "get_attr":
            self._bind(node, roles.attribute_binding(call.target))
        elif call.op == "call_module":
            node.look = Look("check" if call.target == "_guards_fn" else "op", call.target)
            node.scope = roles.named_scope(call.target)
            if is_child:
                operands = [] if call.keywords else list(node.args.values())
                self._subgraph(node, Body(call.target, operands), "module")
        elif call.op != "output":
            node.look = call_look(call.target, call.label, node.args)
            if self.attributes and any(ref.node in self.attributes for _, ref in node.refs):
                for body in passed_bodies(node, len(call.args), self.attributes):
                    self._subgraph(node, body, "subgraph")

    def _subgraph(self, node: Node, body: Body, kind: str) -> None:
        listing = self.listing.children[body.name]
        if self.depth >= limit("NESTING") or not self.budget.allows(listing):
            text = f"calls {body.name!r}, which is nested too deep or repeated too often to show"
            self._warn(node, "Not fully read", text)
            return
        name = unique_name(body.name, (other.name for other in node.subgraphs))
        graph = Graph(name, kind, self.graph.path, node)
        _Level(graph, listing, self.budget, self.depth + 1).fill()
        connect(graph, body)
        node.subgraphs.append(graph)

    def _degrade(self, node: Node, code: str, error: Exception) -> None:
        words = dict.fromkeys(_WORD.findall(code))
        refs = [self.variables[word] for word in words if word in self.variables]
        node.args = {"inputs": refs, "text": Text(code[:TEXT_LENGTH])}
        node.refs = [("inputs", ref) for ref in refs]
        if node.op != "output":
            callee = _CALLEE.match(code)
            node.target, label = function_target(callee[1]) if callee else ("text", node.name)
            node.look = look("op", label)
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        self._warn(node, "Not fully read", f"could not be parsed ({reason[:200]})")

    def _warn(self, node: Node, title: str, text: str) -> None:
        node.notes += (Note(title, f"This node {text}."),)
        self.warnings.append(f"Node {node.id!r} {text}.")
