"""One method of an ExecuTorch program, as the host's runtime is asked to run it.

A method works on a table of values, called slots. `Program` knows which of them are the inputs,
the results and the buffers. The runtime returns no buffer, so those are added to the method's
outputs, in a copy of its bytes.
"""

from __future__ import annotations

import bisect
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..fx.compat import tree_flatten
from ..fx.interpreter import RunOutput, Written
from ..fx.nesting import copy_of, flatten
from ..fx.snapshot import snapshot_of
from ..model.errors import FxvizError, sentence
from ..model.graph import Graph, Node
from ..model.privacy import joined, public
from ..verify.distance import max_abs_error
from ..verify.ends import output_of
from ..verify.runner import Batch
from . import compat
from .flatbuffer import Blob
from .host import Binary, Execution, execute
from .instructions import emitted
from .pte.file import read_program, weights_beside
from .pte.sizes import Method, SizeCounter
from .pte.slots import address, describe, is_tensor, literal

_INSTRUCTION = re.compile(r"failed at instruction (?:\d+:)?(\d+)")
_MISSING = re.compile(r"Missing operator: \[(\d+)\]")
_CODE = re.compile(r"0x:?([0-9a-f]+)")
# From the runtime's `core/error.h`.
_ERRORS = {
    **{0x1: "an internal error", 0x2: "an invalid state", 0x10: "not supported"},
    **{0x11: "not implemented", 0x12: "an invalid argument", 0x13: "an invalid type"},
    **{0x14: "a missing operator", 0x20: "not found", 0x21: "out of memory"},
    **{0x23: "an invalid program", 0x24: "invalid external data"},
}
_MOST_COMPLAINTS = 2


class Misfit(FxvizError):
    """The inputs are not those that a method was built for."""


class Program:
    """A method from after `to_executorch()`. `graph` is its stage, which may be from a file."""

    def __init__(self, graph: Graph, weights: Sequence[Path] = ()) -> None:
        """`weights` are the `.ptd` files of a `.pte`. By default they are looked for beside it."""
        self.graph, self.method, self._weights = graph, graph.path[-1], weights
        self.manager, self.stored = emitted(graph).manager, emitted(graph).stored
        plans = (
            [self.stored.plan] if self.stored else self.manager.executorch_program.execution_plan
        )
        self.plan = next(plan for plan in plans if plan.name == self.method)
        self.slots = [each.val for each in self.plan.values]
        self.steps = [each.instr_args for each in self.plan.chains[0].instructions]
        self.backends = list(dict.fromkeys(str(each.id) for each in self.plan.delegates))
        jumps = (getattr(step, "destination_instruction", math.inf) for step in self.steps)
        self.has_loop = any(destination <= index for index, destination in enumerate(jumps))
        # Weights and buffers get their slots before the inputs do. Only buffers are in an arena.
        first = min(self.plan.inputs, default=0)
        self.buffers = [slot for slot in range(first) if address(self.slots[slot])]

    @cached_property
    def binary(self) -> Binary:
        if not self.stored:
            weights = compat.merged_weights(compat.weight_files(self.manager))
            return Binary(self.manager.buffer, weights)
        file = self.stored.file
        path = Path(file.source)  # type: ignore[arg-type]
        if file.written_ns() != self.stored.written_ns:
            raise Misfit(f"{path.name} has changed since it was read. Load it again.")
        binary = Binary(file.read(0, len(file)))
        beside = self._weights or self._weights_beside(file, path)
        is_external = any(is_tensor(each) and _is_external(each) for each in self.slots)
        # Only its backend knows whether a delegate's weights are elsewhere.
        if self._weights or (beside and (is_external or self._loads(binary).error)):
            files = [each.read_bytes() for each in beside]
            return binary._replace(weights=compat.merged_weights(files))
        if is_external:
            raise Misfit(
                f"{path.name} keeps its weights in a .ptd, and there is none beside it. "
                f"Put it there as {path.stem}.ptd."
            )
        return binary

    def _weights_beside(self, file: Blob, path: Path) -> list[Path]:
        """Find a file's `.ptd` files. Among several, take those that its size counts."""
        own, others = weights_beside(path)
        if len(own + others) < 2:
            return own + others
        index = read_program(file, set())
        methods = [Method(plan, lambda *_: None, {}) for plan in index.root.execution_plan]
        counter = SizeCounter(index, path.name, self.graph, methods)
        if rivals := counter.rival_files(path):
            first, second = (each.name for each in rivals)
            raise Misfit(
                f"{first} and {second} both fit {path.name}, and their weights differ. Rename the "
                f"right one to {path.stem}.ptd, or give check() a list of the .pte and its .ptd."
            )
        return counter.complete_files(path) or own or others

    def _loads(self, binary: Binary) -> Execution:
        return execute(binary.edited(self.method, [], 0), self.method, [], [0])

    def blob(self, index: int) -> Blob:
        """Get the blob of the delegate that an instruction calls."""
        delegate: int = self.steps[index].delegate_index
        if self.stored:
            return self.stored.blobs[delegate]
        call = self.node_at(index)
        assert call is not None
        data = snapshot_of(self.graph).attributes[call.refs[0][1].node].processed_bytes
        return Blob(data, 0, len(data))

    def node_at(self, index: int | None) -> Node | None:
        nodes = () if index is None else emitted(self.graph).instructions[index].nodes
        return self.graph.by_id[nodes[0]] if nodes else None

    def inputs(self, batch: Batch) -> list[Any]:
        """Flatten a call into the method's inputs. Raise Misfit if they do not fit it."""
        args, kwargs = batch
        if self.graph.snapshot:
            values = list(snapshot_of(self.graph).levels[""].signature.bind(*batch).values())
        else:
            spec = self._spec("encoded_inp_str")
            values = tree_flatten(_in_order((args, kwargs), spec))[0]
        if len(values) != len(self.plan.inputs):
            raise Misfit(
                f"The method {self.method!r} takes {len(self.plan.inputs)} inputs, and was given "
                f"{len(values)}. Pass those that it was exported with."
            )
        for number, (value, slot) in enumerate(zip(values, self.plan.inputs, strict=True), 1):
            if wanted := _other_than(value, self.slots[slot]):
                given = f"{_dtype(value)}{list(value.shape)}" if torch.is_tensor(value) else value
                raise Misfit(
                    f"Input {number} of the method {self.method!r} must be {wanted}, and it is "
                    f"{given}. Pass inputs like those that it was exported with."
                )
        return values

    def _spec(self, field: str) -> Any:
        """Read how the inputs or results are nested, as JSON. No class that it names is loaded."""
        text = getattr(self.plan.container_meta_type, field, "")
        return json.loads(text)[1] if text else None

    def other_layouts(self, inputs: list[Any]) -> dict[int, list[int]]:
        """Map the place of each input that lies otherwise in memory to the order that it needs."""
        found = {}
        for place, (value, slot) in enumerate(zip(inputs, self.plan.inputs, strict=True)):
            if torch.is_tensor(value) and value.dim() > 1:
                order = [int(each) for each in self.slots[slot].dim_order]
                if not copy_of(value).permute(order).is_contiguous():
                    found[place] = order
        return found

    def execute(self, inputs: list[Any], instructions: int | None = None) -> Execution:
        """Run the method, or only its first instructions. Its buffers follow its own outputs."""
        binary = self.binary
        if self.buffers or instructions is not None:
            own = self.plan.outputs if instructions is None else []
            binary = binary.edited(self.method, [*own, *self.buffers], instructions)
        return execute(binary, self.method, inputs)

    def execute_logged(self, inputs: list[Any]) -> Execution:
        """Run the method once, and log what each instruction makes."""

        def size(slot: int) -> int:
            entry = self.slots[slot]
            if is_tensor(entry):
                return 8 * math.prod(entry.sizes) + 128
            return sum(map(size, entry.items)) if type(entry).__name__ == "TensorList" else 0

        # The runtime aborts if the buffer is too small, or if an output is None.
        calls = (step.args for step in self.steps if hasattr(step, "args"))
        slots = (s for args in calls for s in args if not _is_constant(self.slots[s]))
        binary = self.binary.edited(self.method, [])
        return execute(binary, self.method, inputs, log_bytes=2**20 + sum(map(size, slots)))

    def output(
        self, results: list[Any], inputs: list[Any], batch: Batch, state: Mapping[str, Written]
    ) -> RunOutput:
        """Sort what `execute` returned into results and state. `state` is the reference's."""
        count, spec = len(self.plan.outputs), self._spec("encoded_out_str")
        # The inputs that the method writes to come first among its outputs.
        written = count - len(_keys(spec)) if spec else 0
        own = results[written:count]
        output = output_of(own)
        nest = self.graph.snapshot and snapshot_of(self.graph).levels[""].signature.results
        if spec:
            pairs = zip(nest.keys if nest else _keys(spec), own, strict=True)
            output = output._replace(keys=tuple(key for key, x in pairs if torch.is_tensor(x)))
        numbers = {id(tensor): number for number, tensor in enumerate(flatten(batch)[0], 1)}
        for slot, value in zip(self.plan.outputs[:written], results, strict=False):
            for given, holder in zip(inputs, self.plan.inputs, strict=True):
                if holder == slot and id(given) in numbers:
                    output.state[f"input {numbers[id(given)]}"] = Written(given, value, None)
        for name, value in self.named_buffers(results[count:], state).items():
            if name in state:
                output.state[name] = Written(state[name].before, value, None)
        return output

    def named_buffers(self, values: list[Any], state: Mapping[str, Written]) -> dict[str, Any]:
        """Name the values of the buffers' slots as the model does."""
        if self.graph.snapshot:
            by_address = dict(
                zip((address(self.slots[s]) for s in self.buffers), values, strict=True)
            )
            places = {name: _planned(node) for name, node in buffer_nodes(self.graph).items()}
            return {name: by_address[at] for name, at in places.items() if at in by_address}
        found = {}
        for slot, value in zip(self.buffers, values, strict=True):
            name = getattr(self.slots[slot].extra_tensor_info, "fully_qualified_name", None)
            # A file seldom keeps the names, so each is taken for the buffer that it is most like.
            errors = {
                key: max_abs_error(value, each.after)
                for key, each in state.items()
                if key not in found and not key.startswith("input ") and _may_be(value, each)
            }
            if name := name or min(errors, key=errors.__getitem__, default=None):
                found[str(name)] = value
        return found

    def failing_instruction(self, execution: Execution, inputs: list[Any]) -> int | None:
        """Find the instruction that the runtime refused or crashed at."""
        log = "\n".join(execution.log)
        if found := _INSTRUCTION.search(log):
            return int(found[1])
        if found := _MISSING.search(log):
            operators = [getattr(step, "op_index", None) for step in self.steps]
            return operators.index(int(found[1]))

        def fails(instructions: int, delegates: int | None = None) -> bool:
            binary = self.binary.edited(self.method, [], instructions, delegates)
            return execute(binary, self.method, inputs).error == execution.error

        if not fails(0):
            return _first(len(self.steps), fails)
        # Every delegate is set up before the first instruction runs.
        delegate = None if fails(0, 0) else _first(len(self.plan.delegates), lambda n: fails(0, n))
        called = [getattr(step, "delegate_index", -1) for step in self.steps]
        return called.index(delegate) if delegate in called else None

    def failure(self, execution: Execution, index: int | None) -> str:
        """Word a refusal or a crash, with the instruction and what the runtime said of it."""
        parts = [sentence(execution.error)]
        if not execution.has_crashed and (code := _CODE.search(execution.error)):
            meaning = f" ({_ERRORS[number]})" if (number := int(code[1], 16)) in _ERRORS else ""
            parts = [public(f"the runtime's error 0x{code[1]}{meaning}.")]
        name = "" if index is None else emitted(self.graph).instructions[index].name
        if any(map(_MISSING.search, execution.log)):
            parts.append(public(f"The host's runtime has no kernel for {name}."))
        else:
            parts += [public(f"Instruction {index} calls {name}.")] if name else []
            said = [line for line in execution.log if not _INSTRUCTION.search(line)]
            parts += [sentence(line) for line in said[:_MOST_COMPLAINTS]]
        return joined(" ", parts)


def buffer_nodes(graph: Graph) -> dict[str, Node]:
    """Map the name of each buffer of a live program to its node."""
    signature = snapshot_of(graph).levels[""].program.graph_signature
    return {
        name: graph[id] for id, name in signature.inputs_to_buffers.items() if id in graph.by_id
    }


def _planned(node: Node) -> tuple[Any, Any]:
    spec = snapshot_of(node.graph).calls[node.id].meta.get("spec")
    return getattr(spec, "mem_id", None), getattr(spec, "mem_offset", None)


def _may_be(value: torch.Tensor, written: Written) -> bool:
    after = written.after
    is_alike = torch.is_tensor(after) and (after.shape, after.dtype) == (value.shape, value.dtype)
    return is_alike and not torch.equal(after, written.before)


def _is_external(tensor: Any) -> bool:
    return bool(getattr(tensor.extra_tensor_info, "location", 0))


def _is_constant(entry: Any) -> bool:
    return (
        is_tensor(entry) and not address(entry) and (entry.data_buffer_idx or _is_external(entry))
    )


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _other_than(value: Any, slot: Any) -> str:
    """Describe what a slot takes, if that is not this value."""
    if not is_tensor(slot):
        wanted = literal(slot)
        is_same = not torch.is_tensor(value) and (
            value == wanted or (type(wanted) is float and math.isclose(value, wanted, rel_tol=1e-6))
        )
        return "" if is_same else repr(wanted)
    dtype, sizes = describe(slot).dtype, [int(size) for size in slot.sizes]
    fits = torch.is_tensor(value) and (_dtype(value), value.dim()) == (dtype, len(sizes))
    if slot.shape_dynamism:
        fits = fits and all(mine <= most for mine, most in zip(value.shape, sizes, strict=True))
        return "" if fits else f"{dtype} of at most {sizes}"
    return "" if fits and list(value.shape) == sizes else f"{dtype}{sizes}"


def _dict_keys(spec: Any) -> list[Any] | None:
    """Get the keys of a dict, or of a class that is nested like one, such as a model's output."""
    try:
        keys = json.loads(spec["context"]) if isinstance(spec["context"], str) else spec["context"]
    except ValueError:
        return None
    is_keys = isinstance(keys, list) and all(isinstance(key, str | int) for key in keys)
    return keys if is_keys and len(keys) == len(spec["children_spec"]) else None


def _in_order(value: Any, spec: Any) -> Any:
    """Put the items of each dict in a nested value in the order that it was exported with."""
    children = spec["children_spec"] if spec else []
    if isinstance(value, dict) and children and set(keys := _dict_keys(spec) or ()) == set(value):
        return [_in_order(value[key], child) for key, child in zip(keys, children, strict=True)]
    if isinstance(value, tuple | list) and len(value) == len(children):
        return list(map(_in_order, value, children))
    return value


def _keys(spec: Any, before: str = "") -> list[str]:
    """List the dict keys that lead to each leaf, as `RunOutput.keys` has them."""
    if spec["type"] is None:
        return [before]
    children = spec["children_spec"]
    steps = [f"[{key!r}]" for key in _dict_keys(spec) or ()] or [""] * len(children)
    return [
        key
        for step, each in zip(steps, children, strict=True)
        for key in _keys(each, before + step)
    ]


def _first(count: int, fails: Callable[[int], bool]) -> int | None:
    """Find the first of some items with which a run fails. `fails` takes how many to keep."""
    index = bisect.bisect_left(range(1, count + 1), True, key=fails)
    return index if index < count else None
