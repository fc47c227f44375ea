"""Checks conversions between FX and NIR.

Neither converter records what a node became, so every link is an inference. `pairs` finds each
module's NIR node, `flow` reduces the FX graph to what NIR can say (modules, and sums between
them), and `losses` holds that against the NIR edges. `meaning` compares each module's own
settings with its NIR node's, as `layers` and `neurons` read them.
Importing this package imports no torch.
"""

from .convertible import mark_unconvertible
from .leaves import trace_for_nir
from .links import link_nir

__all__ = ["link_nir", "mark_unconvertible", "trace_for_nir"]
