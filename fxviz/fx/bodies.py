"""Finds the subgraphs that a node calls, and the nodes that are inputs, weights or mutations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from ..model.parts import Role
from .compat import BUFFERS, MODULES, PARAMETERS
from .targets import is_higher_order
from .text import graph_argument
from .values import leaves, traced_value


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
    """Map the node names in an ExportedProgram's signature to their roles and weight names."""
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
    """Find a placeholder's role from Dynamo's or AOTAutograd's metadata, with no signature."""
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
    """Return the attribute that a `get_attr` or `call_module` node names, or None."""
    found: Any = owner
    for part in str(target).split("."):
        # `Module.__getattr__` is slow, since it is only called once the usual lookup has raised.
        for kind in (MODULES, PARAMETERS):
            if type(inner := getattr(found, kind, None)) is dict and part in inner:
                found = inner[part]
                break
        else:
            found = getattr(found, part, None)
    return found


def attribute_binding(owner: torch.nn.Module | None, target: str, prefix: str) -> Binding:
    path, _, name = target.rpartition(".")
    holder = fetch(owner, path) if path else owner
    if isinstance(fetch(holder, name), torch.nn.Parameter):
        return Binding("parameter", prefix + target)
    # Tracers register the constants that they lift as buffers too.
    lifted = name.startswith(("_tensor_constant", "lifted_tensor"))
    is_buffer = name in getattr(holder, BUFFERS, ()) and not lifted
    return Binding("buffer" if is_buffer else "constant", prefix + target)


class FxBody(NamedTuple):
    name: str
    # A module with a `graph`, or one that wraps a program.
    module: Any
    # One per input, or None where the call's convention is not known.
    operands: Sequence[Any] | None
    # Whether its outputs are the caller's. A loop's condition and a score function's are not.
    returns: bool = True


def has_graph(module: Any) -> bool:
    return isinstance(module, torch.nn.Module) and isinstance(
        getattr(module, "graph", None), fx.Graph
    )


def wraps_program(module: Any) -> bool:
    """Return whether a module is a partition that a backend compiled, with its own program."""
    return isinstance(module, torch.nn.Module) and all(
        hasattr(module, name) for name in ("backend_id", "original_module", "compile_specs")
    )


def called_module(node: fx.Node, module: Any) -> list[FxBody]:
    if not has_graph(module):
        return []
    later = module.graph.find_nodes(op="placeholder")[len(node.args) :]
    operands = [*node.args, *(node.kwargs.get(input.target) for input in later)]
    return [FxBody(str(node.target), module, operands)]


def passed_modules(node: fx.Node, owner: torch.nn.Module | None) -> list[FxBody]:
    """Find the subgraphs among a call's arguments, at any depth of nesting."""
    flat = leaves(node.args)
    found = []
    for position, argument in enumerate(flat + leaves(node.kwargs)):
        if isinstance(argument, fx.Node) and argument.op == "get_attr":
            module = fetch(owner, argument.target)
            if has_graph(module) or wraps_program(module):
                found.append((position, str(argument.target), module))
    if not found:
        return []
    op = node.target.name() if is_higher_order(node.target) else ""  # type: ignore[union-attr]
    rest = flat[found[-1][0] + 1 :]
    bodies = []
    for index, (_, name, module) in enumerate(found):
        if op.startswith("flex_attention"):
            # These take scores and indexes, then the tensors that they closed over.
            closed = node.args[-1 if index == len(found) - 1 else -2]
            count = len(module.graph.find_nodes(op="placeholder")) - len(leaves(closed))
            bodies.append(FxBody(name, module, [None] * count + leaves(closed), returns=False))
        else:
            operands = rest[1:] if op == "invoke_subgraph" else rest
            condition = op.startswith("while_loop") and index == 0
            bodies.append(FxBody(name, module, operands, returns=not condition))
    return bodies
