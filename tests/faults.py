"""Plants one fault in an FX graph of ATen ops. Each planter returns the ids that may be blamed."""

import torch
from torch import fx

aten = torch.ops.aten

_OTHER_OPS = {
    aten.add.Tensor: aten.sub.Tensor,
    aten.mul.Tensor: aten.add.Tensor,
    aten.relu.default: aten.tanh.default,
    aten.relu_.default: aten.tanh_.default,
    aten.silu.default: aten.gelu.default,
    aten.gelu.default: aten.relu.default,
    aten.rsqrt.default: aten.sqrt.default,
    aten.neg.default: aten.abs.default,
    aten.tanh.default: aten.sigmoid.default,
    aten.add_.Tensor: aten.sub_.Tensor,
}


def _form(node):
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    return (tuple(value.shape), value.dtype) if isinstance(value, torch.Tensor) else None


def _calls(graph):
    return [n for n in graph.nodes if n.op == "call_function" and _form(n)]


def another_op(graph, chance):
    node = chance.choice([n for n in _calls(graph) if n.target in _OTHER_OPS])
    if chance.random() < 0.5:
        node.target = _OTHER_OPS[node.target]
        return {node.name}
    with graph.inserting_before(node):
        heir = graph.call_function(_OTHER_OPS[node.target], node.args, node.kwargs)
    node.replace_all_uses_with(heir, propagate_meta=True)
    graph.erase_node(node)
    return {heir.name}


def swapped_operands(graph, chance):
    def operands(node):
        return node.args[0] if node.target is aten.cat.default else node.args

    def fits(node):
        pair = operands(node)[:2]
        return len(pair) == 2 and _form(pair[0]) and _form(pair[0]) == _form(pair[1])

    plain = (aten.add.Tensor, aten.mul.Tensor)
    node = chance.choice([n for n in _calls(graph) if fits(n) and n.target not in plain])
    first, second, *rest = operands(node)
    swapped = (second, first, *rest)
    node.args = (list(swapped), *node.args[1:]) if node.target is aten.cat.default else swapped
    return {node.name}


def changed_constant(graph, chance):
    places = [(n, i) for n in _calls(graph) for i, a in enumerate(n.args) if type(a) is float]
    node, index = chance.choice(places)
    node.update_arg(index, node.args[index] * chance.choice([1.5, 100]) + chance.choice([0, 0.1]))
    return {node.name}


def rewired_input(graph, chance):
    node = chance.choice([n for n in _calls(graph) if n.all_input_nodes])
    old, nodes = chance.choice(node.all_input_nodes), list(graph.nodes)
    others = [n for n in nodes[: nodes.index(node)] if n is not old and _form(n) == _form(old)]
    node.replace_input_with(old, chance.choice(others))
    return {node.name}


def swapped_results(graph, chance):
    output = graph.output_node()
    results = list(output.args[0])
    first, second = chance.sample(range(len(results)), 2)
    results[first], results[second] = results[second], results[first]
    output.args = (tuple(results),)
    return {output.name}


def dropped_write(graph, chance):
    """The write is gone, so the blame may be on what it wrote to or on what reads that."""
    operators = [n for n in _calls(graph) if hasattr(n.target, "_schema")]
    node = chance.choice([n for n in operators if n.target._schema.is_mutable])
    places = {node.args[0].name, *(user.name for user in node.users)}
    node.replace_all_uses_with(node.args[0])
    graph.erase_node(node)
    return places


PLANTERS = [
    another_op,
    swapped_operands,
    changed_constant,
    rewired_input,
    swapped_results,
    dropped_write,
]
