"""Gives a module that a pass left the signature and the weights of the program that it is from.

A pass is given a GraphModule whose weights are placeholders. Only a program says which those are,
and upstream brings the program up to date later, or edits it in place.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ...schema.released import Released
from .compat import FakeTensor, outside_modes, program_with


def frozen_program(module: fx.GraphModule, programs: Sequence[Any]) -> Any:
    """A program of this module that later passes leave alone. None if none of `programs` fits."""
    names = [node.name for node in module.graph.find_nodes(op="placeholder")]
    signatures = [program.graph_signature for program in programs]
    inputs = _input_specs(names, signatures)
    if inputs is None:
        return None
    results = module.graph.output_node().args[0]
    results = results if isinstance(results, list | tuple) else [results]
    fitting = (each.output_specs for each in signatures if len(each.output_specs) == len(results))
    outputs = next(fitting, None)
    if outputs is None:
        return None
    held: dict[str, Any] = {}
    for program in reversed(programs):
        for target, value in (*program.constants.items(), *program.state_dict.items()):
            # A partitioner is given fake weights, and its result gets the real ones back later.
            if target not in held or not isinstance(value, FakeTensor):
                held[target] = value
    signature = copy.copy(signatures[0])
    signature.input_specs = list(map(_renamed, inputs, names))
    signature.output_specs = [
        _renamed(spec, getattr(result, "name", spec.arg.name))
        for spec, result in zip(outputs, results, strict=True)
    ]
    weights = {spec.target: held[spec.target] for spec in inputs if spec.target in held}
    return program_with(programs[0], module, signature, weights)


class ReleasedProgram:
    """A frozen program's signature, without its module, its weights or its example inputs."""

    def __init__(self, program: Any) -> None:
        nothing: Any = None
        self._bare = program_with(program, nothing, program.graph_signature, {})
        self._bare.example_inputs = None
        held = program.state_dict.items()
        self._forms = {name: (t.shape, t.dtype) for name, t in held if isinstance(t, torch.Tensor)}

    @outside_modes()
    def restored(self, origin: Released | None) -> Any:
        """Make a program with the weights of the user's own, or meta tensors if that is gone."""
        own, nothing = origin.ref() if origin else None, self._bare.graph_module
        held = {} if own is None else {**own.constants, **own.state_dict}
        for name, (shape, dtype) in self._forms.items():
            if name not in held:
                held[name] = torch.empty(shape, dtype=dtype, device="meta")
        return program_with(self._bare, nothing, self._bare.graph_signature, held)


def _input_specs(names: list[str], signatures: Sequence[Any]) -> list[Any] | None:
    """By name or, after a retrace that renamed them, by position."""
    known = {spec.arg.name: spec for each in reversed(signatures) for spec in each.input_specs}
    if signatures and all(name in known for name in names):
        return [known[name] for name in names]
    return next((s.input_specs for s in signatures if len(s.input_specs) == len(names)), None)


def _renamed(spec: Any, name: str) -> Any:
    twin = _shallow(spec)
    twin.arg = _shallow(spec.arg)
    twin.arg.name = name
    return twin


def _shallow(record: Any) -> Any:
    """`copy.copy` is five times as slow, and this runs for each weight around each pass."""
    twin = object.__new__(type(record))
    vars(twin).update(vars(record))
    return twin
