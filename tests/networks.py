"""Small NIR graphs and recordings, and ways to look at what fxviz reads from them."""

import math

import nir
import numpy as np


def ramp(*shape):
    return np.linspace(0.1, 0.9, math.prod(shape), dtype=np.float32).reshape(shape)


def lif(size=3):
    return nir.LIF(np.full(size, 0.01), np.ones(size), np.zeros(size), ramp(size))


def network(edges, **nodes):
    """From `"a>b b>c"`, between an Input and an Output of three values."""
    ends = {"input": nir.Input(np.array([3])), "output": nir.Output(np.array([3]))}
    pairs = [tuple(edge.split(">")) for edge in edges.split()]
    return nir.NIRGraph(ends | nodes, pairs, metadata={}, type_check=False)


def recurrent():
    edges = "input>lif lif>back back>lif lif>output"
    return network(edges, lif=lif(), back=nir.Linear(np.eye(3)))


def nested():
    return network("input>fc fc>cell cell>output", fc=nir.Linear(ramp(3, 3)), cell=recurrent())


def saved(tmp_path, graph):
    nir.write(tmp_path / "model.nir", graph)
    return tmp_path / "model.nir"


SPIKES = np.random.default_rng(0).random((2, 200, 3)) < 0.2


def gridded(data):
    return nir.TimeGriddedData(data, 1e-3)


def recording(**nodes):
    return nir.NIRGraphData(
        {k: nir.NIRNodeData(v) if isinstance(v, dict) else v for k, v in nodes.items()}
    )


def block(node, title):
    return next(block for block in node.blocks if block.title == title)


def marks(graph):
    return {node.id: [note.title for note in node.notes] for node in graph.walk() if node.notes}
