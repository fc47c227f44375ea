"""Lets every stage of a compile take the user's inputs, and give results that can be compared.

Each stage has its own convention. Dynamo's graph takes weights, sizes and inputs in one flat list.
A joint graph also takes a gradient for each result, and returns the gradients of its inputs. The
forward graph returns what it saves, and the backward graph takes that. AOTAutograd says in
`meta["desc"]` what each input and result is, and a `CompiledSnapshot` goes by those descriptions.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from ...fx.compat import outside_modes
from ...fx.inputs import Signature
from ...fx.interpreter import Evaluate, NodeFailure, RunnableSnapshot, RunOutput, runnable
from ...fx.nesting import copy_of
from ...fx.values import traced_value
from ...fx.weights import Weight, hold
from ...model.contents import copy_graph
from ...model.errors import FxvizError
from ...model.graph import Graph, Node
from .inputs import CompiledCall, Given, is_known, size_of


@dataclass
class Wiring:
    """How one stage's placeholders and results map to those of the user's call."""

    call: CompiledCall
    # By placeholder: the name of what it stands for in the compile's first graph.
    origins: dict[str, str] = field(default_factory=dict)
    # By those names. It has the first graph's attributes too, which AOTAutograd lifts.
    given: dict[str, Given] = field(default_factory=dict)
    # Those names again, by AOTAutograd's description of an input.
    names: dict[Any, str] = field(default_factory=dict)
    # A name for each result that is the same in every stage, or None for one that is not compared.
    results: list[str | None] = field(default_factory=list)
    # By the place of a result: the name of the input whose new value it is.
    writes: dict[int, str] = field(default_factory=dict)
    # For a backward graph: the stage that computes what it reads.
    forward: Graph | None = None
    # For a stage after AOTAutograd: the one before that, which gives just the user's results.
    traced_from: Graph | None = None
    # Why it cannot be run, if it cannot.
    obstacle: str = ""


class CompiledSnapshot(RunnableSnapshot):
    """A stage's snapshot, joined with the weights and the calling convention of its compile."""

    def __init__(self, graph: Graph, wiring: Wiring, is_reference: bool) -> None:
        self._read = read = runnable(graph)
        vars(self).update(vars(read))
        self.wiring, self.is_reference = wiring, is_reference
        self.attributes, self.weights = dict(read.attributes), dict(read.weights)
        for id, origin in wiring.origins.items():
            traced, place, value = wiring.given[origin]
            if place is None and not isinstance(traced, torch.SymInt):
                self.attributes[id] = value
                if graph[id].look.form == "weight" and isinstance(value, torch.Tensor):
                    self.weights[id] = [Weight(value, None)]
        level = read.levels[""]
        self.levels = read.levels | {"": level._replace(signature=_Inputs(graph, self))}
        output = read.calls[graph.nodes[-1].id]
        returned = output.args[0] if isinstance(output.args[0], list | tuple) else output.args
        self._returned = {
            place: live
            for place, (live, name) in enumerate(zip(returned, wiring.results, strict=False))
            if (name or place in wiring.writes) and _holds_numbers(live)
        }
        kept = output._replace(args=(tuple(self._returned.values()),), memo={})
        self.calls = read.calls | {graph.nodes[-1].id: kept}

    def check_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.wiring.call.symbols(self.wiring.call.tensors(args, kwargs))

    def changed_weight(self, checksums: dict[Any, int], last: bool) -> str | None:
        """Find none: all stages read the same weights, so a later training step does no harm."""
        return None

    def run(
        self, graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], evaluate: Evaluate
    ) -> RunOutput:
        tensors = self.wiring.call.tensors(args, kwargs)
        return self.run_on(graph, [tensor.detach() for tensor in tensors], evaluate)

    def run_on(self, graph: Graph, tensors: Sequence[Any], evaluate: Evaluate) -> RunOutput:
        wiring = self.wiring
        if wiring.obstacle:
            raise FxvizError(wiring.obstacle)
        if any(map(is_freed, (*tensors, *self.attributes.values()))):
            raise FxvizError("The memory of a tensor that it reads has been freed since.")
        with ExitStack() as stack:
            # AOTAutograd writes the casts out as ops.
            for device, dtype in () if wiring.traced_from else wiring.call.casts.items():
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            found = super().run(graph, tensors, {}, evaluate)
        state = {wiring.origins.get(name, name): each for name, each in found.state.items()}
        if wiring.forward:  # The reference has made forward's writes too.
            earlier = _forward_run(wiring.forward, tensors)[1].state
            state = {k: each._replace(holder=None, maker=None) for k, each in earlier.items()}
        results, names = [], []
        for place, (maker, value) in zip(self._returned, found.results, strict=True):
            if origin := wiring.writes.get(place):
                number = wiring.given[origin].place
                name = origin if number is None else f"input {number + 1}"
                state[name] = state[name]._replace(after=value, maker=maker)
            else:
                results.append((maker, value))
                names.append(wiring.results[place] or "")
        for place, absent in enumerate(wiring.results):
            if absent and place not in self._returned:
                results.append((None, None))
                names.append(absent)
        return RunOutput(results, state, tuple(names))

    def to_fx(self, graph: Graph) -> fx.GraphModule:
        """Rebuild the stage to take the user's tensors, then any saved values and gradients."""
        plain, duplicate = copy(self._read), copy_graph(graph.root)
        plain.calls, duplicate.snapshot = self.calls, plain
        # A joint graph nests its results in a way of its own.
        level, signature = plain.levels[""], copy(plain.levels[""].signature)
        signature.flat = False
        plain.levels = plain.levels | {"": level._replace(signature=signature)}
        if graph.caller:
            return plain.to_fx(
                duplicate[graph.caller.id].subgraphs[graph.caller.subgraphs.index(graph)]
            )
        module = plain.to_fx(duplicate)
        with outside_modes():
            self._take_users_inputs(graph, module)
        module.recompile()
        return module

    def _take_users_inputs(self, graph: Graph, module: fx.GraphModule) -> None:
        wiring, new = self.wiring, module.graph
        olds = list(new.find_nodes(op="placeholder"))
        start = next(node for node in new.nodes if node.op != "placeholder")
        count = sum(len(each.tensors) for each in wiring.call.arguments.values())
        with new.inserting_before(next(iter(new.nodes))):
            inputs = [new.placeholder(f"input{number}") for number in range(count)]
        sizes = {
            size.node.expr: (inputs[place], dim)
            for traced, place, _ in wiring.given.values()
            if place is not None
            for dim, size in enumerate(traced.shape)
            if isinstance(size, torch.SymInt)
        }
        for node, old in zip(placeholders(graph), olds, strict=True):
            if node.id not in wiring.origins:
                continue
            traced, place, value = wiring.given[wiring.origins[node.id]]
            with new.inserting_before(start):
                if place is not None:
                    replacement = inputs[place]
                elif isinstance(traced, torch.SymInt) and traced.node.expr in sizes:
                    replacement = new.call_method("size", sizes[traced.node.expr])
                else:
                    hold(
                        module,
                        f"held_{old.name}",
                        _value_to_hold(node, value),
                        node.role == "buffer",
                    )
                    replacement = new.create_node("get_attr", f"held_{old.name}")
            replacement.meta = old.meta
            old.replace_all_uses_with(replacement)
            new.erase_node(old)
        output = new.output_node()
        pairs = zip(self._returned, output.args[0], strict=True)  # type: ignore[arg-type]
        results = tuple(live for place, live in pairs if place not in wiring.writes)
        output.args = (results[0] if len(results) == 1 else results,)


def result_name(place: int) -> str:
    return f"Result {place + 1}"


def placeholders(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def _value_to_hold(node: Node, value: Any) -> Any:
    """Share a parameter's memory with the model, and copy any tensor that may be written to."""
    if not isinstance(value, torch.Tensor):
        return value
    if node.role != "parameter":
        return copy_of(value)
    learns = value.is_floating_point() and not value.is_inference()
    return torch.nn.Parameter(value, requires_grad=learns)


def _holds_numbers(live: Any) -> bool:
    if not isinstance(live, fx.Node):
        return False
    has_value = "val" in live.meta or "example_value" in live.meta
    kinds = torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool | int | float
    return not has_value or isinstance(traced_value(live.meta), kinds)


def is_freed(value: Any) -> bool:
    """Tell whether a tensor's memory was freed, as in sharded training. Reading it would crash."""
    is_plain = type(value) is torch.Tensor and value.layout is torch.strided and not value.is_nested
    return is_plain and value.numel() > 0 and value.untyped_storage().nbytes() == 0


def _forward_run(forward: Graph, tensors: Sequence[Any]) -> tuple[dict[str, Any], RunOutput]:
    """Run a forward graph. Give the values that it returns, by node name, and its output."""
    returned, values = set(forward.nodes[-1].inputs), {}

    def evaluate(node: Node, _: Any, inputs: list[Any], compute: Any) -> Any:
        value = compute(inputs)
        if node.id in returned:
            values[node.id] = value
        return value

    snapshot = forward.snapshot
    assert isinstance(snapshot, CompiledSnapshot)
    try:
        return values, snapshot.run_on(forward, tensors, evaluate)
    except NodeFailure:
        raise FxvizError(f"It needs a value of {forward.name!r}, which failed.") from None


class _Inputs(Signature):
    """Gives a value to each placeholder that the snapshot does not hold one for."""

    def __init__(self, graph: Graph, snapshot: CompiledSnapshot) -> None:
        self.convention, self.program, self.info, self.flat = None, None, None, False
        self._wiring = snapshot.wiring
        self._open = [
            (node.id, node.live, snapshot.calls[node.id].meta)
            for node in placeholders(graph)
            if node.id not in snapshot.attributes
        ]
        self.nodes = [live for _, live, _ in self._open]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[fx.Node, Any]:
        """Give each open placeholder a value. `args` is the flat list of the user's tensors."""
        wiring, values = self._wiring, {}
        symbols = wiring.call.symbols(args)
        saved = _forward_run(wiring.forward, args)[0] if wiring.forward else {}
        for id, live, meta in self._open:
            traced, kind = traced_value(meta), type(meta.get("desc")).__name__
            place = wiring.given[wiring.origins[id]].place if id in wiring.origins else None
            if id in saved:
                values[live] = saved[id]
            elif place is not None:
                values[live] = args[place]
            elif isinstance(traced, torch.SymInt | int):
                values[live] = size_of(traced, symbols)
            elif kind == "TangentAOTInput":
                if not all(is_known(size, symbols) for size in traced.shape):
                    symbols |= self._sizes_of_result(meta["desc"].output, traced, args)
                values[live] = _gradient(traced, symbols, seed=zlib.crc32(id.encode()))
            elif kind.endswith("TokenAOTInput"):
                values[live] = torch.empty(0)
            else:
                raise FxvizError(f"Its input {id!r} does not follow from the compiled call's.")
        return values

    def _sizes_of_result(self, result: Any, traced: Any, args: Sequence[Any]) -> dict[Any, int]:
        """Run the forward pass to learn the sizes that depend on data, as those of `x[mask]` do."""
        source = self._wiring.traced_from
        if source is None or type(result).__name__ != "PlainAOTOutput":
            return {}
        output = _forward_run(source, args)[1]
        real = output.results[(output.names or ()).index(result_name(result.idx))][1]
        pairs = zip(traced.shape, real.shape, strict=True)
        return {size.node.expr: n for size, n in pairs if isinstance(size, torch.SymInt)}


def _gradient(traced: Any, symbols: Mapping[Any, int], seed: int) -> torch.Tensor:
    """Make a random gradient, since one of all ones would hide a fault in a softmax or a norm."""
    shape, stride = (
        [size_of(n, symbols) for n in each] for each in (traced.shape, traced.stride())
    )
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return torch.empty_strided(shape, stride, dtype=traced.dtype, device=traced.device).copy_(noise)
