"""Checks that a conversion between a torch module and a NIR graph kept its meaning.

    change, warnings = link_nir(fx_graph, nir_graph)

No converter records what a node became, so every link is inferred. `leaves` traces the module down
to the layers that NIR has. `losses` pairs those with NIR nodes, and compares the edges. `meaning`
compares the settings of each pair, with the help of `layers` and `neurons`. `links` runs these
steps. Before a conversion, `convertible` predicts which nodes nirtorch would refuse.

Importing this package does not import torch.
"""

from .convertible import mark_unconvertible
from .leaves import trace_for_nir
from .links import link_nir

__all__ = ["link_nir", "mark_unconvertible", "trace_for_nir"]
