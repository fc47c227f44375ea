"""Reads a printed graph's placeholders, and tells which of them are weights and mutations."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ...model.parts import Frame, Role
from .listing import Listing
from .statements import UNREADABLE

_PARAMETER = re.compile(r'[(,]\s*(\*{0,2}\w+)(?: *: *"([^"]*)"?)?')
_USUAL = re.compile(r'def forward\(self(?:, \w+(?:: "[^"\\]*")?)*\):')
# Before torch 2.2 an annotation had no quotes, and `f32[]` is not Python.
_UNQUOTED = re.compile(r"(?<=\w): ((?:bf|[fiucb])\d+\[[^\]]*\]|Sym\(\w+\))")
_DECLARATION = re.compile(r"""(\w+) *: *\(? *["']([^"']*)["']""")
_DECLARATIONS = re.compile(
    r"""(?:\w+ *: *(?:(?:\( *)?["'][^"']*["'](?: *\))?|[\w.]+)(?:; *|$| +#.*))+"""
)
_UNPACKING = re.compile(
    r"\(?([\w, ]+)(?:\) )?= (?:\( *)?(?:\w+\.)*"
    r"(tree_flatten_spec|tree_leaves|_in_shuffle_graph)\(.*"
)
_BOXED = re.compile(r"(\w+) = next\(args_iter\)")
_ALIAS = re.compile(r"(\w+) = (?:\( *)?(\w+)(?: *\))?")
_DESCRIPTION = re.compile(r"^(\w+)[^#\n]*# (\w+AOTInput\(.*)", re.MULTILINE)


@dataclass
class Input:
    name: str
    target: str
    annotation: str = ""
    default: ast.expr | None = None


@dataclass
class Header:
    inputs: list[Input] = field(default_factory=list)
    # The statements after those that only declare or unpack inputs.
    body: list[tuple[str, list[Frame]]] = field(default_factory=list)
    # Maps a target to AOTAutograd's description of that input.
    descriptions: dict[str, str] = field(default_factory=dict)
    leaves: int = 0
    damaged: bool = False


def read_header(listing: Listing) -> Header:
    if listing.rows:
        rows = (row for row in listing.rows if row.op == "placeholder")
        return Header([Input(row.name, row.target) for row in rows])
    described = "AOTInput(" in listing.definition
    header = Header(
        descriptions=dict(_DESCRIPTION.findall(listing.definition) if described else ())
    )
    try:
        inputs = _parameters(listing.definition) if listing.definition else []
    except UNREADABLE:
        found = _PARAMETER.findall(listing.definition)
        inputs = [Input(name.lstrip("*"), name, annotation) for name, annotation in found]
        header.damaged = True
    by_variable = {input.name: input for input in inputs if input.name != "self"}
    declared: dict[str, str] = {}
    for statement in listing.statements:
        line = statement[0]
        if header.body and ";" in line:
            header.body.append(statement)
        elif (alias := _ALIAS.fullmatch(line)) and alias[2] in by_variable:
            by_variable[alias[2]].name = alias[1]
        elif header.body:
            header.body.append(statement)
        elif _DECLARATIONS.fullmatch(quoted := _UNQUOTED.sub(r': "\1"', line)):
            declared.update(_DECLARATION.findall(quoted))
            header.descriptions.update(_DESCRIPTION.findall(line))
        elif (unpacking := _UNPACKING.fullmatch(line)) and "," in unpacking[1]:
            names = unpacking[1].replace(",", " ").split()
            by_variable = {name: Input(name, name, declared.get(name, "")) for name in names}
            header.leaves = len(names) if unpacking[2] == "tree_leaves" else header.leaves
        elif line == "args_iter = iter(args_list)":
            by_variable = {}
        elif boxed := _BOXED.fullmatch(line):
            by_variable[boxed[1]] = Input(boxed[1], boxed[1])
        elif line != "args_list.clear()":
            header.body.append(statement)
    header.inputs = list(by_variable.values())
    return header


def _parameters(definition: str) -> list[Input]:
    if _USUAL.fullmatch(definition):
        return [
            Input(name, name, annotation) for name, annotation in _PARAMETER.findall(definition)
        ]
    quoted = _UNQUOTED.sub(r': "\1"', definition)
    function = ast.parse(f"{quoted}\n pass").body[0]
    if not isinstance(function, ast.FunctionDef):
        raise ValueError("it is not a function")
    args = function.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [*[None] * (len(positional) - len(args.defaults)), *args.defaults]
    found = [
        *(("", arg, default) for arg, default in zip(positional, defaults, strict=True)),
        ("*", args.vararg, None),
        *(("", arg, value) for arg, value in zip(args.kwonlyargs, args.kw_defaults, strict=True)),
        ("**", args.kwarg, None),
    ]
    return [
        Input(arg.arg, stars + arg.arg, _annotation(arg), default)
        for stars, arg, default in found
        if arg is not None
    ]


def _annotation(arg: ast.arg) -> str:
    return str(arg.annotation.value) if isinstance(arg.annotation, ast.Constant) else ""


class Binding(NamedTuple):
    role: Role
    # A weight's dotted name in its model, where that is known.
    name: str = ""


_KINDS: dict[str, Role] = {
    **{"PARAMETER": "parameter", "parameters": "parameter", "Param": "parameter"},
    **{"BUFFER": "buffer", "buffers": "buffer", "Buffer": "buffer"},
    **{"CONSTANT_TENSOR": "constant", "CUSTOM_OBJ": "constant"},
}
_SPEC = re.compile(r"(?P<name>\w+): (?P<kind>[A-Z_]+)(?: target='(?P<target>[^']*)'.*)?$")
_OLD_SPEC = re.compile(
    r"Kind\.(?P<kind>\w+): \d+>, arg=\w+\(name='(?P<name>\w+)'[^)]*\), "
    r"target=(?:'(?P<target>[^']*)')?"
)
_AOT = re.compile(r"(Param|Buffer)AOTInput\(target='([^']*)'")
_DYNAMO = re.compile(r"[LlGg]_(\w+)_(parameters|buffers)_(\w+)_\d*")
_LIFTED: dict[str, Role] = {"p_": "parameter", "b_": "buffer"}
_STATISTICS = {"running_mean", "running_var", "num_batches_tracked"}


def signature_bindings(lines: list[str]) -> dict[str, Binding]:
    """Read each node's role from the "Graph signature" printed under an ExportedProgram."""
    bindings: dict[str, Binding] = {}
    inside = False
    for line in lines:
        inside = inside or line.startswith("Graph signature:")
        if line.startswith("Range constraints:"):
            break
        for spec in filter(None, [_SPEC.match(line), *_OLD_SPEC.finditer(line)] if inside else ()):
            kind = spec["kind"]
            role = "mutation" if kind.endswith("MUTATION") else _KINDS.get(kind)
            if role or kind == "USER_INPUT":
                bindings.setdefault(spec["name"], Binding(role or "input", spec["target"] or ""))
    return bindings


def input_bindings(header: Header) -> dict[str, Binding]:
    """Infer which inputs are weights, from Dynamo's names or AOTAutograd's descriptions."""
    bindings = {}
    lifted = {}
    for input in header.inputs:
        if described := _AOT.match(header.descriptions.get(input.target, "")):
            bindings[input.name] = Binding(_KINDS[described[1]], described[2])
        elif len(input.target) < 1000 and (match := _DYNAMO.fullmatch(input.target)):
            lifted[input.name] = match
    variables = {match[1].split("_modules_")[0] for match in lifted.values()}
    for name, match in lifted.items():
        owner, kind, weight = match.groups()
        path = owner.split("_modules_")
        # A function that calls several modules has no root, so each keeps its variable's name.
        if path[0] == "self" or len(variables) == 1:
            del path[0]
        certain = not re.search("_(parameters|buffers)(_|$)|_modules$", owner)
        bindings[name] = Binding(_KINDS[kind], ".".join([*path, weight]) if certain else "")
    return bindings


def delegate_bindings(header: Header, operands: int) -> dict[str, Binding]:
    """Mark as weights the inputs of a delegate that its caller does not pass."""
    taken = header.inputs[: max(len(header.inputs) - operands, 0)]
    return {input.name: Binding(_LIFTED.get(input.name[:2], "constant")) for input in taken}


def attribute_binding(target: str) -> Binding:
    """Guess the role of `self.x` from its name. Only torch's usual names count as weights."""
    name = target.rpartition(".")[2]
    if name in _STATISTICS:
        return Binding("buffer", target)
    learned = {"weight", "bias"} & set(name.split("_")) or name.startswith("_param_constant")
    return Binding("parameter" if learned else "constant", target)
