"""Which nodes are weights and mutations, as far as names and a printed signature tell."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...schema.parts import Role
from .inputs import Header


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
    """By node name, from the lines under an ExportedProgram."""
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
    """By node name. Dynamo spells out where an input came from, and AOTAutograd may."""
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
    """By node name. A delegate's inputs that its caller does not pass are weights that it took."""
    taken = header.inputs[: max(len(header.inputs) - operands, 0)]
    return {input.name: Binding(_LIFTED.get(input.name[:2], "constant")) for input in taken}


def attribute_binding(target: str) -> Binding:
    """The text does not say what `self.x` is, so only torch's own names count as more."""
    name = target.rpartition(".")[2]
    if name in _STATISTICS:
        return Binding("buffer", target)
    learned = {"weight", "bias"} & set(name.split("_")) or name.startswith("_param_constant")
    return Binding("parameter" if learned else "constant", target)
