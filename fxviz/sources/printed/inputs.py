"""A graph's placeholders, from its `def` and the statements that unpack or rename them."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from ...schema.parts import Frame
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
    # The statements that are nodes of their own.
    body: list[tuple[str, list[Frame]]] = field(default_factory=list)
    # What AOTAutograd says each input is, by target.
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
