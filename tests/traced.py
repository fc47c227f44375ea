"""Small pipelines that are traced and not exported, so that a test has one in milliseconds."""

import torch
from torch import fx, nn

import fxviz


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Head(nn.Module):
    def forward(self, x):
        return x.abs().sqrt()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(Block() for _ in range(4)))
        self.head = Head()

    def forward(self, x):
        y = self.layers(x.sin().clone())
        return self.head(y.exp() * y.cos()).neg()


def remove(graph, node):
    node.replace_all_uses_with(node.args[0])
    graph.erase_node(node)


def passes():
    """Four layers and a head. "pruned" loses `clone`, and "swapped" has `tanh` for `cos`."""
    module = fx.symbolic_trace(Model())
    graph, nodes = module.graph, {node.name: node for node in module.graph.nodes}
    with fxviz.record(module) as rec:
        remove(graph, nodes["clone"])
        rec.step("pruned")
        with graph.inserting_before(nodes["cos"]):
            tanh = graph.call_function(torch.tanh, nodes["cos"].args)
        nodes["cos"].replace_all_uses_with(tanh)
        graph.erase_node(nodes["cos"])
        rec.step("swapped")
    return rec.document


def chain(*methods):
    graph = fx.Graph()
    node = graph.placeholder("x")
    for method in methods:
        node = graph.call_method(method, (node,))
    graph.output(node)
    return fx.GraphModule(nn.Module(), graph)
