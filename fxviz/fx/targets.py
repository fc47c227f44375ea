"""Describes a node's target: its public name, its arguments' names, and an observer's range."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..model.parts import Look
from ..model.privacy import public
from . import compat
from .compat import HigherOrderOperator, OpOverload, OpOverloadPacket, is_annotated


def schema_of(target: Any) -> Any:
    """Return the schema of an ATen, custom or Edge operator, or None."""
    if isinstance(target, str | OpOverloadPacket):
        return None
    schema = compat.own_schema(target)
    return schema if hasattr(schema, "arguments") else None


def is_higher_order(target: Any) -> bool:
    return isinstance(target, HigherOrderOperator)


def target_text(target: Any) -> str:
    if isinstance(target, str):
        return target
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target)
    if isinstance(target, HigherOrderOperator):
        return f"{target.namespace}.{target.name()}"
    name = getattr(target, "__name__", None)
    if not isinstance(name, str):
        return type(target).__name__
    if schema_of(target):  # An Edge operator's own str() spells out its schema.
        return name
    module = getattr(target, "__module__", None) or ""
    module = compat.PUBLIC_MODULES.get(module, module)
    if module in ("torch.linalg", "torch.fft", "torch.special"):
        name = name.removeprefix(f"{module[6:]}_")
    return f"{module}.{name}" if module not in ("", "builtins") else name


def short_name(target: Any) -> str:
    """Shorten a target such as `aten.linear.default` to `linear`."""
    schema = schema_of(target)
    return str(schema.name).rpartition("::")[2] if schema else target_text(target).split(".")[-1]


def returns_several(target: Any) -> bool:
    schema = schema_of(target)
    if schema is None:
        return False
    returns = schema.returns
    return len(returns) > 1 or any(isinstance(r.type, torch.ListType) for r in returns)


def is_custom_view(target: Any) -> bool:
    """Return whether a custom operator's schema says that it returns an input's memory.

    torch's own operators are left to the table in `ops/`, so that a file gives the same answer.
    """
    schema = schema_of(target)
    if schema is None or schema.name.startswith(("aten::", "prims::")):
        return False
    written = any(argument.is_out for argument in schema.arguments)
    return not written and any(result.alias_info is not None for result in schema.returns)


def argument_names(op: str, target: Any, count: int, keywords: Sequence[str]) -> list[str]:
    """Name `count` positional arguments, using `arg0`, `arg1` and so on where unsure."""
    if not count:
        return []
    if op == "placeholder":
        names = ["default"]
    elif op == "output":
        names = ["result"]
    elif op == "call_module":
        names = _signature_names(getattr(target, "forward", None), count + 1)[1:]
    elif op == "call_method":
        names = _overload_names(target, count, keywords) or ["self"]
    elif schema := schema_of(target):
        names = _positional(schema)
    elif isinstance(target, OpOverloadPacket):
        names = _agreed_names(target, count, keywords)
    else:
        names = _signature_names(target, count)
        if not names and target_text(target).startswith("torch."):
            names = _overload_names(getattr(target, "__name__", ""), count, keywords)
    taken = set(keywords)
    result = []
    for index in range(count):
        name = names[index] if index < len(names) and names[index] else f"arg{index}"
        while name in taken:
            name += "_"
        taken.add(name)
        result.append(name)
    return result


def _positional(schema: Any) -> list[str]:
    return [argument.name for argument in schema.arguments if not argument.kwarg_only]


def _signature_names(target: Any, count: int) -> list[str]:
    if target is operator.getitem:
        return ["self", "index"]
    if target is getattr:
        return ["self", "name"]
    try:
        bound = target.__call__ if is_higher_order(target) else target
        parameters = inspect.signature(bound).parameters.values()
    except (TypeError, ValueError):
        return []
    names: list[str] = []
    for parameter in parameters:
        if parameter.kind is parameter.VAR_POSITIONAL and names:
            names += [f"{parameter.name}[{i}]" for i in range(count - len(names))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
    return names


def _overload_names(name: str, count: int, keywords: Sequence[str]) -> list[str]:
    """Name the arguments of a builtin or a tensor method from the ATen operator of that name."""
    packet = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
    return _agreed_names(packet, count, keywords) if isinstance(packet, OpOverloadPacket) else []


def _agreed_names(packet: Any, count: int, keywords: Sequence[str]) -> list[str]:
    candidates = []
    for schema in compat.overload_schemas(packet):
        names, rest = _positional(schema), schema.arguments[count:]
        fits = (
            count <= len(names)
            and set(keywords) <= {argument.name for argument in rest}
            and all(a.has_default_value() or a.name in keywords for a in rest)
        )
        if fits and any(isinstance(a.type, torch.TensorType) for a in schema.arguments):
            candidates.append(names[:count])
    return [c[0] if len(set(c)) == 1 else "" for c in zip(*candidates, strict=True)]


def is_observer(module: Any) -> bool:
    """Return whether a module is an observer or a fake quantiser."""
    return isinstance(module, torch.nn.Module) and hasattr(module, "calculate_qparams")


def observer_look(module: Any) -> Look:
    """Label an observer with its range. It is drawn like the quantise node that it will become."""
    holder = getattr(module, "activation_post_process", module)  # A fake quantiser holds one.
    low, high = (getattr(holder, name, None) for name in ("min_val", "max_val"))
    if getattr(holder, "is_dynamic", False):
        caption = "dynamic range"
    elif not (isinstance(low, torch.Tensor) and isinstance(high, torch.Tensor)) or low.is_meta:
        caption = "no range"
    elif not low.numel() or math.isinf(low.min()):
        caption = "not calibrated"
    else:
        caption = f"{float(low.min()):.3g} … {float(high.max()):.3g}"
    return Look("quantize", type(module).__name__, public(caption), view=True)


def annotation_text(annotation: Any) -> str:
    """Format a quantisation annotation briefly. Its repr would be cut off before `_annotated`."""
    inputs = ", ".join(str(node) for node in getattr(annotation, "input_qspec_map", ()))
    output = getattr(annotation, "output_qspec", None) is not None
    return f"_annotated={is_annotated(annotation)}, inputs=[{inputs}], output={output}"
