"""Finds the op inside a delegate that the backend gets wrong, by lowering parts of its partition.

A delegate logs nothing from inside. So all that leads up to one op is given to the same backend
again, run, and compared with the graph's value there. That leaves the ops before it fused as they
were, and halves the suspects. The last suspect is confirmed by a run with it out of the partition.

If the backend gets the whole partition right this time, the blob was made by other code or from
other weights. An XNNPACK blob is then compared with the new one, op by op.
"""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs

from ..fx.compat import tree_flatten
from ..fx.snapshot import snapshot_of
from ..model.graph import Node
from ..ops.backends import is_operator
from ..report import listed
from ..verify.distance import Sample, is_comparable, widened
from . import compat
from .flatbuffer import Blob
from .host import Binary, execute
from .pte.xnnpack import XNNPACK, decode_blob, op_signatures

# The share of a quantised value that a backend's own rounding can change.
_QUANTISED_NOISE = 0.02


def deviation(actual: Any, expected: Any, is_quantised: bool) -> float:
    """Measure how far a value is from the graph's, in units of what rounding explains."""
    mine, theirs = Sample(actual), Sample(expected)
    if is_quantised and len(mine.tensors) == len(theirs.tensors):
        return max(map(_quantised_deviation, mine.tensors, theirs.tensors), default=0.0)
    error = mine.error(theirs)
    return error / theirs.noise if theirs.noise else math.inf if error else 0.0


def _quantised_deviation(actual: torch.Tensor, expected: torch.Tensor) -> float:
    if not is_comparable(actual, expected):
        return math.inf
    wanted = widened(expected).nan_to_num(0, 0, 0)
    error = float((widened(actual).nan_to_num(0, 0, 0) - wanted).norm())
    # Integers lie round a zero point.
    size = float((wanted if expected.is_floating_point() else wanted - wanted.mean()).norm())
    return error / (_QUANTISED_NOISE * size) if size else math.inf if error else 0.0


def relaid(tensor: torch.Tensor, dim_order: Iterable[int]) -> torch.Tensor:
    """Copy a tensor into memory whose dimensions are in the given order."""
    return torch.empty_permuted(tensor.shape, list(dim_order), dtype=tensor.dtype).copy_(tensor)


class Culprit(NamedTuple):
    node: Node
    # How the blame was confirmed, or that it was not, as a sentence.
    proof: str
    # The backend's value and the graph's, where the op could be run.
    values: tuple[Any, Any] | None = None


class _Trial(NamedTuple):
    deviation: float
    values: tuple[Any, Any] | None


class Partition:
    """The ops of one delegate call, with the value that the graph gives each, by node id."""

    def __init__(self, call: Node, values: Mapping[str, Any], is_quantised: bool) -> None:
        self.body, self.values, self.is_quantised = call.subgraphs[0], values, is_quantised
        self.snapshot = snapshot_of(call.graph)
        self.lowered = self.snapshot.attributes[call.refs[0][1].node]
        self.nodes = {node.id: node for node in self.body.nodes if node.op != "output"}
        # The nodes that depend on the partition's inputs, and not on its weights alone.
        self.active: set[str] = set()
        for id, node in self.nodes.items():
            is_input = node.op == "placeholder" and id not in self.snapshot.attributes
            if is_input or self.active.intersection(node.inputs):
                self.active.add(id)
        self.results = [self.nodes[ref.node] for ref in self.body.results if ref]

    def culprit(self, blob: Blob) -> Culprit | None:
        """Find the op to blame. `blob` is the delegate that was seen to go wrong."""
        whole = self._try(self.results)
        if whole and whole.deviation > 1:
            return self._bisect(whole)
        if found := self._changed_op(blob):
            proof = "A second lowering of the partition is right, and differs first at this op."
            return Culprit(found, proof)
        ops = self._computing(self.nodes.values())
        return Culprit(ops[0], "It is the partition's only op.") if len(ops) == 1 else None

    def _bisect(self, whole: _Trial) -> Culprit | None:
        # Rounding adds up along a partition, and a fault's size changes on its way to a result.
        limit = min(whole.deviation, 1e6) ** (1 / 3)
        suspects = self._ancestors(self.results)
        wrong, worst = (self.results[0], whole) if len(self.results) == 1 else (None, whole)
        tried = {wrong}
        while cuts := [node for node in suspects if node not in tried and self._can_end_at(node)]:
            tried.add(middle := cuts[len(cuts) // 2])
            if trial := self._try([middle]):
                before, is_wrong = set(self._ancestors([middle])), trial.deviation > limit
                suspects = [node for node in suspects if (node in before) == is_wrong]
                wrong, worst = (middle, trial) if is_wrong else (wrong, worst)
        if wrong is None or not (ops := self._computing(suspects) or self._computing([wrong])):
            return None
        proof = self._confirm(wrong, suspects, whole, limit)
        if ops[1:]:
            others = listed([node.look.label for node in ops[1:]])
            proof += f" It could not be run apart from {others}."
        return Culprit(ops[0], proof, worst.values)

    def _confirm(self, wrong: Node, fused: list[Node], whole: _Trial, limit: float) -> str:
        if others := [node for node in self.results if node is not wrong]:
            without = self._try(others, [wrong])
            if without and without.deviation <= max(limit, min(whole.deviation, 1e6) / 2):
                return "With this op out of the partition, the error is gone."
        inside = [node for node in fused if node.op != "placeholder"]
        borders = {self._border(id) for node in inside for id in node.inputs if id in self.active}
        alone = self._try([wrong], borders.difference(inside))
        if alone and alone.deviation > limit:
            return "It goes wrong in a partition of its own too."
        return "The partition is right up to this op, and it goes wrong only beside the others."

    def _border(self, id: str) -> Node:
        """Find where a partition may start, since a dequantise node goes with the op after it."""
        node = self.nodes[id]
        return self.nodes[node.inputs[0]] if node.look.form == "dequantize" else node

    def _computing(self, nodes: Iterable[Node]) -> list[Node]:
        ops = [node for node in nodes if is_operator(node) and node.id in self.active]
        plain = [n for n in ops if n.look.form == "op" and "choose_qparams" not in n.target]
        return plain or ops

    def _can_end_at(self, node: Node) -> bool:
        """Whether a part that ends here computes it as the whole does, and not in another dtype."""
        if node.op == "placeholder" or node.id not in self.active:
            return False
        if node in self.results:
            return True
        users = [self.body.by_id[id] for id in node.users]
        is_half_done = node.look.form == "dequantize" or any(
            user.look.form == "quantize" and self._follows_integers(node) for user in users
        )
        is_dynamic = node.look.form in ("pick", "quantize") and any(
            "choose_qparams" in each.target for each in self._ancestors([node])[-4:]
        )
        return torch.is_tensor(self.values.get(node.id)) and not (is_half_done or is_dynamic)

    def _follows_integers(self, node: Node) -> bool:
        return any(each.look.form == "dequantize" for each in self._ancestors([node]))

    def _ancestors(self, ends: Iterable[Node], given: Collection[Node] = ()) -> list[Node]:
        """List the ends and all that leads to them, in order, going no further than `given`."""
        needed = {node.id for node in ends}
        for id, node in reversed(self.nodes.items()):
            if id in needed and node not in given:
                needed.update(node.inputs)
        return [node for id, node in self.nodes.items() if id in needed]

    def _try(self, ends: list[Node], given: Collection[Node] = ()) -> _Trial | None:
        """Lower and run a part. Return None if the backend cannot lower it."""
        try:
            lowered, inputs = self._lower(ends, given)
            binary = Binary(lowered.buffer(extract_delegate_segments=True))
            values = [relaid(self.values[n.id], n.live.meta["val"].dim_order()) for n in inputs]
        except Exception:  # A backend may take some ops only together, and raises what it likes.
            return None
        execution = execute(binary, "forward", values)
        if execution.error:
            return _Trial(math.inf, None)
        pairs = zip(execution.results, (self.values[node.id] for node in ends), strict=True)
        trials = (_Trial(deviation(*pair, self.is_quantised), pair) for pair in pairs)
        return max(trials, key=lambda trial: trial.deviation)

    def _lower(self, ends: list[Node], given: Collection[Node]) -> tuple[Any, list[Node]]:
        """Hand the ops between `given` and `ends` to the backend. Also return the part's inputs."""
        nodes = self._ancestors(ends, given)
        weights = [node for node in nodes if node.id in self.snapshot.attributes]
        inputs = [n for n in nodes if n in given or (n.op == "placeholder" and n not in weights)]
        graph, made, taken = fx.Graph(), dict[fx.Node, fx.Node](), []
        for node in (*weights, *inputs):
            new = made[node.live] = graph.placeholder(node.name)
            new.meta = {"val": node.live.meta["val"]} if node in given else dict(node.live.meta)
            name = specs.TensorArgument(new.name)
            taken.append(
                specs.InputSpec(specs.InputKind.BUFFER, name, new.name, True)
                if node in weights
                else specs.InputSpec(specs.InputKind.USER_INPUT, name, None)
            )
        for node in nodes:
            if node.live not in made:
                made[node.live] = graph.node_copy(node.live, made.__getitem__)
        graph.output(results := [made[node.live] for node in ends])
        returned = [
            specs.OutputSpec(specs.OutputKind.USER_OUTPUT, specs.TensorArgument(each.name), None)
            for each in results
        ]
        original, module = self.lowered.original_module, fx.GraphModule({}, graph)
        nests = tree_flatten(((0,) * len(inputs), {}))[1], tree_flatten((0,) * len(ends))[1]
        program = ExportedProgram(
            module,
            module.graph,
            specs.ExportGraphSignature(taken, returned),
            {made[node.live].name: self.snapshot.attributes[node.id] for node in weights},
            original.range_constraints,
            [ModuleCallEntry("", ModuleCallSignature([], [], *nests))],
            verifiers=[original.verifier],
        )
        return compat.lowered_like(self.lowered, program), inputs

    def _changed_op(self, blob: Blob) -> Node | None:
        """Find the first op in which an XNNPACK blob differs from a new one of this partition."""
        if self.lowered.backend_id != XNNPACK:
            return None
        try:
            data = self._lower(self.results, ())[0].processed_bytes
            fresh = Blob(data, 0, len(data))
            old, new = (op_signatures(decode_blob(each, set())) for each in (blob, fresh))
        except Exception:
            return None
        matcher = difflib.SequenceMatcher(None, [s[1:] for s in old], [s[1:] for s in new], False)
        ops = self._computing(self.nodes.values())
        by_handle = {self.snapshot.calls[node.id].debug_handle: node for node in ops}
        for tag, start, _, first, last in matcher.get_opcodes():
            for handle, call, _ in new[first : max(last, first + 1)] if tag != "equal" else ():
                if node := by_handle.get(handle):
                    # An activation is fused into the op before it, as bounds on that op's result.
                    is_bounds = start < len(old) and old[start][1] == call
                    later = (n for n in ops[ops.index(node) :] if n.look.label in _BOUNDING)
                    return next(later, node) if is_bounds else node
        return None


_BOUNDING = ("relu", "hardtanh", "clamp")
