"""Sinabs's neurons, which take all steps at once and count time in steps."""

from __future__ import annotations

from typing import Any

from .library import Layout, Library, Neuron, is_from, stock_class

_KNOWN = ("IAF", "LIF", "ExpLeak")


class Sinabs(Library):
    name, package = "Sinabs", "sinabs"
    advice = dict.fromkeys(
        ("reset", "spikes per step", "lowest voltage"),
        "NIR's neuron is Sinabs's with reset_fn=MembraneReset(), spike_fn=SingleSpike"
        " and min_v_mem=None",
    )

    def neuron(self, module: Any) -> Neuron | None:
        kind = stock_class(module, self.package) or ""
        if kind.removesuffix("Squeeze").removesuffix("Recurrent") not in _KNOWN:
            return None
        firing = self._firing(module) if module.spike_fn else {}
        if firing is None:
            return None
        decay, synaptic = module.alpha_mem_calculated, module.alpha_syn_calculated
        gain = 1 - decay if module.norm_input else 1.0
        return Neuron(
            decay=decay,
            # The synapse decays after the input is added, so the input decays too.
            gain=gain if synaptic is None else gain * synaptic,
            synaptic_decay=0.0 if synaptic is None else synaptic,
            floor=module.min_v_mem,
            feedback=getattr(module, "rec_connect", None),
            **firing,
        )

    def _firing(self, module: Any) -> dict[str, Any] | None:
        """None for a spike or reset function that is the user's own."""
        spike, reset = module.spike_fn, module.reset_fn
        kinds = [each if isinstance(each, type) else type(each) for each in (spike, reset)]
        spike_name, reset_name = (k.__name__ if is_from(k, self.package) else "" for k in kinds)
        limits = {
            "SingleSpike": 1,
            "MultiSpike": None,
            "MaxSpike": getattr(spike, "max_num_spikes_per_bin", None),
        }
        if spike_name not in limits or reset_name not in ("MembraneSubtract", "MembraneReset"):
            return None
        if reset_name == "MembraneSubtract":
            amount = reset.subtract_value
            text = f"subtracts {'the threshold' if amount is None else amount}"
        else:
            # `reset_value` is added to every neuron, whether or not it fired.
            value = reset.reset_value
            text = f"to 0, and adds {value} at every step" if value else ""
        return {
            "threshold": module.spike_threshold,
            "reset": text or None,
            "most_spikes": limits[spike_name],
            "fires_at_threshold": True,
        }

    def step(self, module: Any) -> float | None:
        return 1.0 if "StatefulLayer" in self.classes(module) else None

    def layout(self, module: Any) -> Layout:
        classes = self.classes(module)
        if "SqueezeMixin" in classes:
            return "squeezed"
        return "batch_time" if "StatefulLayer" in classes else "step"

    def reset(self, module: Any) -> None:
        # An empty state is made anew, in the shape of the next input.
        if "StatefulLayer" in self.classes(module):
            for name, state in list(module.named_buffers(recurse=False)):
                setattr(module, name, state.new_zeros(0))
