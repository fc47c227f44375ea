"""snnTorch's neurons, which take one step at a time and keep their state in buffers."""

from __future__ import annotations

from typing import Any

from ..compat import SNNTORCH_RESETS
from .library import Layout, Library, Neuron, stock_class

_KNOWN = ("Leaky", "Synaptic", "RLeaky", "RSynaptic")
_STATES = ("mem", "syn", "spk", "syn_exc", "syn_inh")
# In the order of `reset_mechanism_val`.
_RESETS = {"subtract": "subtracts the threshold", "zero": None, "none": "none"}


class SnnTorch(Library):
    name, package = "snnTorch", "snntorch"
    advice = dict.fromkeys(
        ("reset", "reset delay"),
        "NIR's reset is snnTorch's reset_mechanism=\"zero\" with reset_delay=False",
    )

    def neuron(self, module: Any) -> Neuron | None:
        kind = stock_class(module, self.package)
        # The reset of the next step is chosen in `__init__`, and `reset_mechanism=` later on
        # changes only the one that is made at once.
        late = SNNTORCH_RESETS.get(getattr(getattr(module, "state_function", None), "__name__", ""))
        if kind not in _KNOWN or late is None:
            return None
        # RSynaptic works out its reset with no delay, and then does not store it.
        delayed = getattr(module, "reset_delay", True) or kind == "RSynaptic"
        at_once = "none" if delayed else list(_RESETS)[int(module.reset_mechanism_val)]
        mechanism = late if at_once == "none" else at_once
        # Leaky zeroes its voltage before it adds the next input, so its delay changes nothing.
        harmless = mechanism == "none" or (mechanism, kind) == ("zero", "Leaky")
        extras = {"inhibition": "only the highest fires", "state_quant": "the voltage is quantised"}
        recurrent = getattr(module, "recurrent", None)
        return Neuron(
            decay=module.beta.clamp(0, 1),
            synaptic_decay=module.alpha.clamp(0, 1) if "Synaptic" in kind else 0.0,
            threshold=module.threshold,
            reset=_RESETS[mechanism],
            late_reset=at_once == "none" and not harmless,
            spike_height=1.0 if module.inhibition else module.graded_spikes_factor,
            extras=tuple((name, text) for name, text in extras.items() if getattr(module, name)),
            feedback=getattr(recurrent, "V", recurrent),
        )

    def step(self, module: Any) -> float | None:
        return 1e-4 if "SpikingNeuron" in self.classes(module) else None

    def layout(self, module: Any) -> Layout:
        whole = {"LeakyParallel", "StateLeaky"} & self.classes(module)
        return "time_batch" if whole else "step"

    def reset(self, module: Any) -> None:
        for name, state in list(module.named_buffers(recurse=False)):
            if name in _STATES and state is not None:
                setattr(module, name, state.new_zeros(0))
