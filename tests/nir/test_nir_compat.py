"""Each private name of nirtorch and snnTorch still does what `compat.py` relies on."""

import nir
import nirtorch
import numpy
import snntorch
from nirtorch.torch_tracer import NIRTorchTracer
from torch import nn

from fxviz.nir import compat


def test_a_marked_module_is_a_leaf_to_nirtorch_too():
    class Neuron(nn.Module):
        _is_leaf_module = True

    assert compat.is_marked_leaf(Neuron()) and NIRTorchTracer().is_leaf_module(Neuron(), "neuron")


def test_a_recurrent_edge_reads_the_previous_output_from_the_state():
    nodes = {name: nir.Linear(numpy.eye(1)) for name in "ab"}
    nodes |= {"input": nir.Input(numpy.array([1])), "output": nir.Output(numpy.array([1]))}
    edges = [("input", "a"), ("a", "b"), ("b", "a"), ("a", "output")]
    assert (
        f"b{compat.PREVIOUS_OUTPUT}" in nirtorch.nir_to_torch(nir.NIRGraph(nodes, edges), {}).code
    )


def test_snntorch_names_its_state_function_after_its_reset():
    for name, reset in compat.SNNTORCH_RESETS.items():
        assert snntorch.Leaky(0.5, reset_mechanism=reset).state_function.__name__ == name
