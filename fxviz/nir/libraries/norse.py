"""Norse's neurons, which have a time step of their own and are handed their state."""

from __future__ import annotations

from typing import Any

from .library import Layout, Library, Neuron, is_from, stock_class

# A cell and its layer over time share a step function, which is all that they compute.
_KNOWN = {f"{kind}_feed_forward_step" for kind in ("lif", "lif_box", "li", "li_box", "iaf")}
_RESETS = {"reset_value": None, "reset_subtract": "subtracts the threshold"}


class Norse(Library):
    name, package = "Norse", "norse"
    advice = {"decay": "Norse's to_nir multiplies time constants by its dt, and dt=1 keeps them"}

    def neuron(self, module: Any) -> Neuron | None:
        step = _norse_name(getattr(module, "activation", None))
        if step not in _KNOWN or not stock_class(module, self.package):
            return None
        p, dt = module.p, module.dt
        reset = _norse_name(p.reset_method) if hasattr(p, "reset_method") else "reset_value"
        if reset not in _RESETS:
            return None
        leaks = hasattr(p, "tau_mem_inv")
        return Neuron(
            decay=1 - dt * p.tau_mem_inv if leaks else 1.0,
            gain=dt * p.tau_mem_inv if leaks else 1.0,
            synaptic_decay=1 - dt * p.tau_syn_inv if hasattr(p, "tau_syn_inv") else 0.0,
            rest=getattr(p, "v_leak", 0.0),
            threshold=getattr(p, "v_th", None),
            v_reset=getattr(p, "v_reset", 0.0),
            reset=_RESETS[reset],
        )

    def step(self, module: Any) -> float | None:
        dt = getattr(module, "dt", None)
        return None if dt is None else float(dt)

    def layout(self, module: Any) -> Layout:
        whole = {"SNN", "SNNRecurrent", "Lift"} & self.classes(module)
        return "time_batch" if whole else "step"


def _norse_name(function: Any) -> str:
    return str(getattr(function, "__name__", "")) if is_from(function, "norse") else ""
