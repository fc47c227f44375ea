"""Where each input of a compiled graph comes from: the user's call, or the model.

Dynamo makes a placeholder of every tensor and size that a frame reads. Those that were found among
the frame's arguments take the user's new values in a run. Sizes follow from those, and all the rest
keep the values that the compile saw, as aliases.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from ...fx.compat import outside_modes
from ...fx.nesting import flatten
from ...fx.values import ValueReader, traced_value
from ...model.errors import FxvizError


class Given(NamedTuple):
    """The value of one placeholder, or where to find it in the user's call."""

    # The tracer's fake value, whose sizes may be symbolic.
    traced: Any
    # Its place among the tensors of the user's call, if it is one of them.
    place: int | None
    value: Any = None


class Argument(NamedTuple):
    tensors: list[Any]
    # The numbers, flags and strings in it.
    settings: list[Any]


@dataclass(eq=False)
class CompiledCall:
    """The call that led to a compile."""

    # By name, in order. A module is no argument: its weights are held.
    arguments: dict[str, Argument]
    # By the name of a placeholder of the compile's first graph.
    given: dict[str, Given]
    # The dtype of each kind of device on which the call was made under `torch.autocast`.
    casts: dict[str, torch.dtype] = field(default_factory=dict)
    # The class of the module whose method was called, if one's was.
    root_class: str = ""

    @classmethod
    @outside_modes()
    def of_frame(cls, graph: fx.Graph, passed: Mapping[str, Any]) -> CompiledCall:
        """Read the call from Dynamo's graph, which holds real values until it is compiled."""
        arguments: dict[str, Argument] = {}
        places: dict[int, int] = {}
        count = 0
        for name, value in passed.items():
            if name != "self" and not isinstance(value, torch.nn.Module):
                tensors, nest = flatten(value)
                arguments[name] = Argument([each.detach() for each in tensors], nest.settings)
                for number, tensor in enumerate(tensors, count):
                    places.setdefault(id(tensor), number)
                count += len(tensors)
        given = {}
        for node in graph.find_nodes(op="placeholder"):
            value = node.meta["grapharg"].example
            place = places.get(id(value))
            if isinstance(value, torch.Tensor):
                value = value.detach()
            elif isinstance(value, torch.SymInt):
                value = value.node.hint
            given[node.name] = Given(traced_value(node.meta), place, value)
        tensors = [each.value for each in given.values() if isinstance(each.value, torch.Tensor)]
        devices = filter(torch.amp.is_autocast_available, {each.device.type for each in tensors})
        casts = {d: torch.get_autocast_dtype(d) for d in devices if torch.is_autocast_enabled(d)}
        return cls(arguments, given, casts)

    @classmethod
    def of_placeholders(cls, traced: Mapping[str, Any]) -> CompiledCall:
        """Describe the call of a graph that Dynamo did not make, which is passed each tensor."""
        tensors = [name for name, value in traced.items() if isinstance(value, torch.Tensor)]
        places = {name: place for place, name in enumerate(tensors)}
        given = {name: Given(value, places.get(name)) for name, value in traced.items()}
        return cls({name: Argument([None], []) for name in tensors}, given)

    def release(self) -> None:
        """Stop holding the user's inputs and weights. The compile can then not be run."""
        self.arguments = {}
        for name, given in self.given.items():
            if isinstance(given.value, torch.Tensor):
                self.given[name] = given._replace(value=given.traced)

    def tensors(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """List a new call's tensors in the recorded order. With no inputs, list the old ones."""
        recorded = [tensor for each in self.arguments.values() for tensor in each.tensors]
        if not args and not kwargs and all(tensor is not None for tensor in recorded):
            return recorded
        args = [each for each in args if not isinstance(each, torch.nn.Module)]
        free = [name for name in self.arguments if name not in kwargs]
        passed = dict(zip(free, args, strict=False)) | dict(kwargs)
        # A decorator's frame has no names for its positional arguments.
        unknown = [name for name in kwargs if name not in self.arguments]
        nameless = [name for name in free if name not in passed and name.endswith("]")]
        if len(unknown) == len(nameless) == 1:
            passed[nameless[0]] = passed.pop(unknown[0])
        if len(args) > len(free) or not passed.keys() <= self.arguments.keys():
            raise self._mismatch("it was given other arguments")
        found: list[Any] = []
        for name, argument in self.arguments.items():
            tensors, nest = flatten(passed.get(name))
            if len(tensors) != len(argument.tensors):
                raise self._mismatch(f"{name} holds {len(tensors)} tensors")
            if name in passed and nest.settings != argument.settings:
                raise self._mismatch(f"{name} has {nest.settings} in place of {argument.settings}")
            found += tensors
        return found

    def symbols(self, tensors: Sequence[Any]) -> dict[Any, int]:
        """Find the value of each symbolic size. Raise FxvizError if a tensor does not fit."""
        found: dict[Any, int] = {}
        for traced, place, value in self.given.values():
            real = value if place is None else tensors[place]
            are_tensors = isinstance(traced, torch.Tensor) and isinstance(real, torch.Tensor)
            if are_tensors and not _fits(traced, real, found):
                new, old = (ValueReader().tensor(each) for each in (real, traced))
                raise self._mismatch(f"it was given {new} in place of {old}")
        for traced, _, value in self.given.values():
            if (
                isinstance(traced, torch.SymInt)
                and traced.node.expr.is_Symbol
                and value is not None
            ):
                found.setdefault(traced.node.expr, value)
        return found

    def _mismatch(self, why: str) -> FxvizError:
        names = [name for name, each in self.arguments.items() if each.tensors]
        return FxvizError(
            f"The compiled graph takes the tensors of ({', '.join(names)}), and {why}. Pass inputs "
            "like those of the compiled call, or none to use those again."
        )


def _fits(traced: Any, real: torch.Tensor, symbols: dict[Any, int]) -> bool:
    """Tell whether a tensor fits the traced one, and add its sizes and strides to `symbols`."""
    if traced.dtype != real.dtype or traced.dim() != real.dim():
        return False
    if real.is_nested or real.layout is not torch.strided:
        return True
    for stride, actual in zip(traced.stride(), real.stride(), strict=True):
        if isinstance(stride, torch.SymInt) and stride.node.expr.is_Symbol:
            symbols.setdefault(stride.node.expr, actual)
    for size, actual in zip(traced.shape, real.shape, strict=True):
        wanted = size.node.expr if isinstance(size, torch.SymInt) else size
        if getattr(wanted, "is_Symbol", False):
            wanted = symbols.setdefault(wanted, actual)
        if not getattr(wanted, "free_symbols", ()) and wanted != actual:
            return False
    return True


def is_known(size: Any, symbols: Mapping[Any, int]) -> bool:
    return not isinstance(size, torch.SymInt) or size.node.expr.free_symbols <= symbols.keys()


def size_of(size: Any, symbols: Mapping[Any, int]) -> int:
    """Evaluate a traced size for this run. `int(size)` would add a guard to the user's compile."""
    value = size.node.expr.subs(symbols) if isinstance(size, torch.SymInt) else size
    if getattr(value, "free_symbols", ()):
        raise FxvizError(f"It needs the size {value}, which does not follow from its inputs.")
    return int(value)
