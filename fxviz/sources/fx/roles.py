"""Which nodes are inputs, weights and mutations."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import fx

from ...schema.parts import Role
from .compat import BUFFERS
from .text import graph_argument
from .values import traced_value


class Binding(NamedTuple):
    role: Role
    # A weight's dotted name in its model, where that is known.
    name: str = ""


INPUT = Binding("input")

_INPUT_KINDS: dict[str, Role] = {
    "PARAMETER": "parameter",
    "BUFFER": "buffer",
    "CONSTANT_TENSOR": "constant",
    "CUSTOM_OBJ": "constant",
}
_AOT_INPUTS: dict[str, Role] = {"ParamAOTInput": "parameter", "BufferAOTInput": "buffer"}


def signature_bindings(program: Any) -> dict[str, Binding]:
    """By node name, for an ExportedProgram."""
    signature = program.graph_signature
    bindings = {
        spec.arg.name: Binding("mutation", spec.target or "")
        for spec in signature.output_specs
        if spec.kind.name.endswith("MUTATION")
    }
    for spec in signature.input_specs:
        role = _INPUT_KINDS.get(spec.kind.name)
        bindings[spec.arg.name] = Binding(role, spec.target or "") if role else INPUT
    return bindings


def placeholder_binding(node: fx.Node) -> Binding:
    """Without a signature, Dynamo and AOTAutograd still say where an input came from."""
    description = node.meta.get("desc")
    if role := _AOT_INPUTS.get(type(description).__name__):
        return Binding(role, getattr(description, "target", ""))
    source = graph_argument(node.meta.get("grapharg"))
    if isinstance(traced_value(node.meta), torch.nn.Parameter):
        return Binding("parameter", source)
    if f".{BUFFERS}[" in source:
        return Binding("buffer", source)
    return INPUT


def fetch(owner: torch.nn.Module | None, target: Any) -> Any:
    """The attribute that a `get_attr` or `call_module` node names, or None."""
    found: Any = owner
    for part in str(target).split("."):
        found = getattr(found, part, None)
    return found


def attribute_binding(owner: torch.nn.Module | None, target: str, prefix: str) -> Binding:
    value = fetch(owner, target)
    if isinstance(value, torch.nn.Parameter):
        return Binding("parameter", prefix + target)
    path, _, name = target.rpartition(".")
    holder = fetch(owner, path) if path else owner
    # Tracers register the constants that they lift as buffers too.
    lifted = name.startswith(("_tensor_constant", "lifted_tensor"))
    is_buffer = name in getattr(holder, BUFFERS, ()) and not lifted
    return Binding("buffer" if is_buffer else "constant", prefix + target)
