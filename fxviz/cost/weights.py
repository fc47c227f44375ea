"""Lists a graph's weights, each once, with the modules that hold it.

A weight is known by its dotted name, so the copies that partitions hold are one weight. The source
says which names are tied. Where it could not, a layer that reads another's weight holds it too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct

from ..model.facts import SourceFacts, facts_of
from ..model.graph import Graph, Node
from ..model.parts import Role, Value
from ..ops.builder import FROZEN
from ..ops.table import HEAVY

UNMARKED_WEIGHTS = "This graph does not say which of its inputs are weights."
_UNKNOWN = Value("unknown")
# A layer may also read a weight as its input, as attention does a learned query.
_OWN_WEIGHT = re.compile(
    r"torch\.nn\.modules\.(linear|sparse|conv|\w*norm\w*)\.\w+\.(weight|bias)$"
)


class HeldWeight(Struct):
    role: Role
    value: Value
    # The paths of the modules that hold it.
    holders: set[str]


def weights_of(graph: Graph) -> list[HeldWeight]:
    facts = SourceFacts() if graph.caller else facts_of(graph)
    ties = facts.ties
    weights: dict[str, HeldWeight] = {}

    def add(name: str, role: Role, value: Value, holder: str) -> None:
        weight = weights.setdefault(ties.get(name, name), HeldWeight(role, value, set()))
        weight.holders.add(holder)

    for name, (role, value) in facts.weights.items():
        add(name, role, value, name.rpartition(".")[0])
    nodes = [n for n in graph.by_id.values() if n.look.form == "weight" or n.look.weights]
    # Where quantisation left the float weight beside its own, the one that is read counts.
    for node in sorted(nodes, key=lambda node: not node.users):
        for name, role, value, holder in _held_by(node):
            is_stray = facts.classes and node.look.label.startswith("_tensor_constant")
            if role == "constant" or is_stray or not facts.classes:
                add(name, "constant" if is_stray else role, value, holder)
    for name, first in ties.items():
        if first in weights:
            weights[first].holders |= {name.rpartition(".")[0], first.rpartition(".")[0]}
    if not facts.classes:
        _infer_ties([node for node in nodes if node.role == "parameter"], ties, weights)
    return list(weights.values())


def _name(module: str, label: str) -> str:
    return f"{module}.{label}" if module else label


def _held_by(node: Node) -> Iterator[tuple[str, Role, Value, str]]:
    """Yield the name, role, value and module of a weight's node, or of a called module's own."""
    module, label = node.module, node.look.label
    for name, value in node.look.weights:
        is_buffer = name.startswith(("running_", "num_batches"))
        role: Role = "buffer" if is_buffer else "parameter"
        is_packed = (value.dtype or "").startswith("q")
        yield _name(module or node.id, name), "constant" if is_packed else role, value, module
    if node.look.form != "weight":
        return
    # Quantisation turns a parameter into a buffer.
    is_frozen = FROZEN.search(f"{node.name} {node.target}") and not facts_of(node.graph).classes
    role = "parameter" if is_frozen else node.role or "constant"
    if not module and role != "parameter":  # Such as a scale, or a mask that a tracer lifted.
        readers = {reader.module for reader in _readers(node)}
        module = readers.pop() if len(readers) == 1 else ""
    # A weight with no name is labelled with its role, and is no copy of another.
    name = node.id if label == node.role else _name(node.module, label)
    yield name, role, node.outputs[0] if node.outputs else _UNKNOWN, module


def _readers(node: Node, depth: int = 0) -> Iterator[Node]:
    """Find the ops that read a weight, also inside bodies and after it is dequantised."""
    by_id = node.graph.root.by_id
    for user in (by_id[id] for id in node.users):
        inner = (each for body in user.subgraphs for each in body.nodes)
        passed = [each for each in inner if each.outer and each.outer.node == node.id]
        if depth < 4 and (passed or user.look.form == "dequantize"):
            for each in passed or [user]:
                yield from _readers(each, depth + 1)
        else:
            yield user


def _infer_ties(nodes: list[Node], ties: dict[str, str], weights: dict[str, HeldWeight]) -> None:
    """Tie a weight to each of torch's own layers that reads it, and has none of its own in use."""
    used = {_name(node.module, node.look.label) for node in nodes if node.users}
    for node in nodes:
        name = _name(node.module, node.look.label)
        for reader in _readers(node):
            if reader.module == node.module or node.module.startswith(f"{reader.module}."):
                continue
            own, weight = _name(reader.module, node.look.label), weights.get(ties.get(name, name))
            if not weight or own in used or own in ties or own in ties.values():
                continue
            unread = weights.get(own)
            if unread and unread is not weight and unread.value == weight.value:
                del weights[own]
                weight.holders.add(reader.module)
            elif not unread and _OWN_WEIGHT.match(f"{reader.module_class}.{node.look.label}"):
                weight.holders.add(reader.module)


def hides_weights(graph: Graph) -> bool:
    """Return whether a graph may take its weights as plain inputs, as AOTAutograd's do."""
    facts = facts_of(graph)
    if graph.root.kind in ("exported_program", "pte", "nir") or facts.classes or facts.weights:
        return False
    looks = [node.look for node in graph.nodes]
    has_weights = any(look.form == "weight" or look.weights for look in looks)
    return not has_weights and any(look.family in HEAVY for look in looks)
