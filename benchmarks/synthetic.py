"""FX graphs of any size, with values on their nodes."""

import random
from typing import Any

SIZES = (1_000, 10_000, 100_000)
KINDS = {"with repeats": True, "without repeats": False}
_BLOCK = 25


def graph(size: int, repeats: bool) -> Any:
    """Exactly `size` nodes.

    With repeats, they are a stack of identical layers, each with two modules and a residual.
    Without, there are no modules, ops and edges are random, and one edge in fifty reaches far back.
    """
    import torch

    aten = torch.ops.aten
    unary = [aten.relu, aten.tanh, aten.sigmoid, aten.neg, aten.sin, aten.exp]
    binary = [aten.add.Tensor, aten.mul.Tensor, aten.sub.Tensor, aten.mm.default]
    result, chance = torch.fx.Graph(), random.Random(0)
    nodes = [result.placeholder("x")]
    for index in range(size - 2):
        layer, step = divmod(index, _BLOCK)
        if repeats and step == 0:
            chance.seed(0)
        if repeats and step == _BLOCK - 1:
            node = result.call_function(aten.add.Tensor, (nodes[-1], nodes[-_BLOCK]))
        elif chance.random() < 0.6:
            node = result.call_function(chance.choice(unary).default, (nodes[-1],))
        else:
            far = not repeats and chance.random() < 0.07
            reach = len(nodes) if far else min(8, step + 1 if repeats else len(nodes))
            other = nodes[-chance.randint(1, reach)]
            node = result.call_function(chance.choice(binary), (nodes[-1], other))
        if repeats:
            node.meta["nn_module_stack"] = _module_stack(layer, step)
        nodes.append(node)
    for node in nodes:
        node.meta["val"] = torch.empty(64, 64, device="meta")
    result.output(nodes[-1])
    return result


def _module_stack(layer: int, step: int) -> dict[str, tuple[str, str]]:
    path = f"layers.{layer}"
    modules = [("", "synthetic.Model"), (path, "synthetic.Layer")]
    if step < _BLOCK // 2:
        modules.append((f"{path}.attention", "synthetic.Attention"))
    elif step < _BLOCK - 1:
        modules.append((f"{path}.mlp", "synthetic.MLP"))
    return {f"L__self__{name}": (name, kind) for name, kind in modules}
