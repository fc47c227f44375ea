"""Turns the instructions of one method in a `.pte` into nodes."""

from __future__ import annotations

from collections import Counter
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from ...cost.flops import count_flops
from ...model.graph import Node
from ...model.parts import Look, Ref, Table
from ...model.privacy import public
from ...ops.backends import backend_name, is_operator
from ...ops.builder import GraphBuilder
from ...ops.table import operator as listed_operator
from ...report import Quantity, Rows
from ..flatbuffer import Blob
from ..instructions import Instruction, delegate_table, mark_emitted
from . import xnnpack
from .parameters import input_names
from .slots import Slots, is_tensor, scratch_row
from .weights import StoredWeight

_OPAQUE = "The file does not say how many ops this delegate holds, or which."


class MethodReader:
    """Fills a graph from one execution plan.

    `blobs` has one entry for each delegate, and `unknown` collects what their schemas lack.
    """

    def __init__(
        self, builder: GraphBuilder, plan: Any, blobs: list[Blob], unknown: set[str]
    ) -> None:
        self.builder, self.plan, self.blobs, self.unknown = builder, plan, blobs, unknown
        self.slots = Slots(builder, plan)
        # By a delegate's index: the graph in its blob, and the node of each tensor there.
        self.decoded: dict[int, Any] = {}
        self.made: dict[int, dict[int, Ref]] = {}
        self.steps = [step.instr_args for chain in plan.chains for step in chain.instructions]
        # For each slot, the last instruction that names it.
        self.last_use = {
            slot: index
            for index, step in enumerate(self.steps)
            for slot in self.slots.flat(getattr(step, "args", []))
        } | dict.fromkeys(plan.outputs, len(self.steps))

    def fill(self) -> None:
        slots, graph = self.slots, self.builder.graph
        for index, slot in enumerate(self.plan.inputs):
            node = slots.add(f"input_{index}", "placeholder")
            node.role, node.look = "input", Look("input", f"input {index}")
            slots.write(node, [slot])
        mark_emitted(graph, [self._step(index, step) for index, step in enumerate(self.steps)])
        output = slots.add("output", "output", "output")
        slots.read_into(output, {"result": tuple(self.plan.outputs)})
        # A weight's node is added after its first reader, so move the placeholders to the front.
        graph.nodes.sort(key=lambda node: node.op != "placeholder")
        self.builder.close()
        self._summarise()

    def node_of(self, weight: StoredWeight, _: Blob | None) -> Node | None:
        refs = self.slots.stored if weight.delegate is None else self.made.get(weight.delegate, {})
        return self.builder.graph.by_id[refs[weight.slot].node] if weight.slot in refs else None

    def _summarise(self) -> None:
        graph, sizes = self.builder.graph, enumerate(self.plan.non_const_buffer_sizes)
        arenas = [(f"arena {arena}", Quantity(size, "B")) for arena, size in sizes if size]
        plan = Rows(arenas or [("no arena", Quantity(0, "B"))], title="Memory plan")
        graph.summary[plan.title] = plan.stored()
        if closed := Counter(n.look.label for n in graph.nodes if n.status == "unknown"):
            title = "Delegates with an unknown number of ops"
            rows = tuple((backend, f"{count:,}") for backend, count in closed.items())
            graph.summary[title] = public(Table(title, rows, queries=("is:unknown",) * len(rows)))

    def _step(self, index: int, step: Any) -> Instruction:
        kind = type(step).__name__
        if kind == "KernelCall":
            return self._kernel(step)
        if kind == "DelegateCall":
            return self._delegate(index, step)
        if kind == "MoveCall":
            node = self._control("move")
            # Each branch of a condition moves its result to the same slot.
            rival = {"otherwise": step.move_to} if step.move_to in self.slots.written else {}
            self.slots.read_into(node, {"self": step.move_from, **rival})
            self.slots.write(node, [step.move_to])
        elif kind == "JumpFalseCall":
            node = self._control("jump_if_false")
            self.slots.read_into(node, {"condition": step.cond_value_index})
            node.args["destination"] = int(step.destination_instruction)
        else:
            return Instruction("other", "", ())
        node.meta["instruction"] = public(str(index))
        return Instruction("other", "", (node.id,))

    def _control(self, name: str) -> Node:
        node = self.slots.add(name, "call_function", f"executorch.{name}")
        self.builder.set_look(node, name)
        return node

    def _kernel(self, step: Any) -> Instruction:
        operator = self.plan.operators[step.op_index]
        namespace, _, label = operator.name.rpartition("::")
        overload = operator.overload or "default"
        target = f"{namespace}.{label}.{overload}"
        arguments, outputs = self._split_slots(step.args, input_names(namespace, label, overload))
        node = self.slots.add(label, "call_function", target)
        self.slots.read_into(node, arguments)
        self.slots.write(node, outputs)
        self.builder.set_look(node, label)
        if label == "et_view":
            node.look = replace(node.look, view=True)
        if listed_operator(label).flops:
            seen = {name: self.slots.described(slot) for name, slot in arguments.items()}
            self.slots.costs.flops[node.id] = count_flops(label, seen, node.outputs)
        node.status = "fallback" if is_operator(node) else None
        name = f"{label}.{operator.overload}" if operator.overload else label
        return Instruction("kernel", name, (node.id,))

    def _split_slots(self, args: list[int], names: list[str]) -> tuple[dict[str, int], list[int]]:
        """Split a kernel's slots into named inputs and outputs.

        The slots list its inputs, then its `out` arguments, then what it returns.
        """
        flat = self.slots.flat
        *inputs, returned = args
        outputs = flat([returned])
        returns = set(outputs)
        # An op that works in place returns its first input, which stays an input.
        while inputs[bool(names) :] and (last := flat(inputs[-1:])) and returns.issuperset(last):
            inputs.pop()
        if len(names) < len(inputs):
            names = [f"arg{index}" for index in range(len(inputs))]
        return dict(zip(names, inputs, strict=False)), outputs

    def _delegate(self, index: int, step: Any) -> Instruction:
        delegate, args = self.plan.delegates[step.delegate_index], list(step.args)
        backend, target = str(delegate.id), "higher_order.executorch_call_delegate"
        node = self.slots.add("executorch_call_delegate", "call_function", target)
        node.look = Look("op", backend_name(backend))
        node.backend, node.partition = backend, node.id
        data = self.blobs[step.delegate_index]
        lowered = SimpleNamespace(processed_bytes=data, compile_specs=delegate.compile_specs)
        node.blocks = (delegate_table(lowered),)
        try:
            blob = xnnpack.decode_blob(data, self.unknown) if backend == xnnpack.XNNPACK else None
            count = xnnpack.input_count(blob) if blob else self._infer_inputs(node, index, args)
        except Exception as error:
            self._unreadable(node, error)
            blob, count = None, self._infer_inputs(node, index, args)
        self.slots.read_into(node, {f"args[{i}]": slot for i, slot in enumerate(args[:count])})
        self.slots.write(node, self.slots.flat(args[count:]))
        if scratch := step.scratch:
            node.blocks += (public(Table("Scratch memory", tuple(map(scratch_row, scratch)))),)
        if blob:
            name, operands = f"lowered_module_{step.delegate_index}", list(node.args.values())
            try:
                inner = self.builder.nest(node, name, "partition")
                made = xnnpack.read_partition(inner, blob, node, operands, self.slots.costs)
                self.decoded[step.delegate_index], self.made[step.delegate_index] = blob, made
            except Exception as error:
                self._unreadable(node, error)
        if not node.subgraphs:
            node.status = "unknown"
            node.blocks += (public(Table("Delegation", (("unknown", _OPAQUE),))),)
        return Instruction("delegate", backend, (node.id,))

    def _infer_inputs(self, node: Node, index: int, args: list[int]) -> int:
        """Infer how many of a delegate's slots are inputs, which the file does not record.

        The outputs are the last slots, which are consecutive and not yet written.
        """
        slots, start = self.slots, max(len(args) - 1, 0)
        while start and (slot := args[start - 1]) == args[start] - 1:
            if slot in slots.written or slots.is_stored(slot):
                break
            if not is_tensor(slots.entries[slot]) and self.last_use[slot] == index:
                break
            # Either a view of an earlier result, or an output that reuses its memory.
            if (base := slots.viewed(slot)) is not None:
                if slots.written[base] not in slots.consumed:
                    break
                node.meta = {"outputs": public("inferred from the memory plan")}
                if self.last_use[slot] == index:
                    break
            start -= 1
        return start

    def _unreadable(self, node: Node, error: Exception) -> None:
        self.builder.degrade(node, error, "has a blob whose ops cannot be shown")
