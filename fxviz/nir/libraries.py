"""Describes the neurons of snnTorch, Sinabs and Norse in common terms.

Each `Library` reads a module's settings into a `Neuron`, and says how to step the module. A library
is recognised by the names of a module's classes, so none is ever imported.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from .compat import SNNTORCH_RESETS

# A number, or a tensor or array with one for each neuron.
Numbers = Any

# The input shape for one call of a module. In order: (batch, ...), (time, batch, ...), (batch,
# time, ...) and (batch * time, ...).
Layout = Literal["step", "time_batch", "batch_time", "squeezed"]

# The methods that a subclass may replace and still compute the same.
_HARMLESS = re.compile("__|extra_repr|reset_parameters")


@dataclass(frozen=True)
class Neuron:
    """What a layer of neurons does in one step, given the input `x`:

        i ← synaptic_decay · i + x
        v ← decay · v + (1 - decay) · rest + gain · i

    It then fires where `v` is above `threshold`. With no threshold it gives `v` itself. The
    fields from `reset` on default to the only behaviour that a NIR neuron can have.
    """

    decay: Numbers
    gain: Numbers = 1.0
    synaptic_decay: Numbers = 0.0
    rest: Numbers = 0.0
    threshold: Numbers | None = None
    # The voltage after a spike. It applies only if `reset` is None.
    v_reset: Numbers = 0.0
    # A description of any other reset, such as "subtracts the threshold".
    reset: str | None = None
    # Whether the reset takes effect in the step after the spike, and changes that step's result.
    late_reset: bool = False
    # The most spikes in one step, or None for no limit.
    most_spikes: int | None = 1
    spike_height: Numbers = 1.0
    # The voltage is held at or above this.
    floor: Numbers | None = None
    fires_at_threshold: bool = False
    # Any other behaviour, as pairs of a setting's name and a description.
    extras: tuple[tuple[str, str], ...] = ()
    # The module, or the weight per neuron, that feeds the last step's spikes back in.
    feedback: Any = None


def is_from(definition: Any, package: str) -> bool:
    """Whether a class or function was defined in a package, or below it."""
    return f"{getattr(definition, '__module__', '')}.".startswith(f"{package}.")


def stock_class(module: Any, package: str) -> str | None:
    """Name the module's class in `package`, or return None if a subclass changes its result."""
    added: set[str] = set()
    for kind in type(module).__mro__:
        if is_from(kind, package):
            replaced = (name for name in added if callable(getattr(kind, name, None)))
            changed = any(name == "__call__" or not _HARMLESS.match(name) for name in replaced)
            return None if changed or "forward" in vars(module) else kind.__name__
        added.update(vars(kind))
    return None


class Library:
    """One spiking library. Each method takes a module that has one of its classes."""

    name: str
    package: str
    # Maps a setting's name to advice for when it differs from NIR's.
    advice: ClassVar[dict[str, str]] = {}

    def classes(self, module: Any) -> set[str]:
        """Return the names of the module's class and bases that this library defines."""
        return {kind.__name__ for kind in type(module).__mro__ if is_from(kind, self.package)}

    def neuron(self, module: Any) -> Neuron | None:
        """Describe the module's update, or return None if it is not a known neuron."""
        raise NotImplementedError

    def step(self, module: Any) -> float | None:
        """Return the seconds per step that an export assumes, or None for a stateless module."""
        raise NotImplementedError

    def layout(self, module: Any) -> Layout:
        """Say where the time dimension is in the input of one call."""
        return "step"

    def reset(self, module: Any) -> None:
        """Clear this module's state, by replacing its tensors and never writing to them."""


# A cell and its layer over time share one step function, which identifies what they compute.
_NORSE_STEPS = {f"{kind}_feed_forward_step" for kind in ("lif", "lif_box", "li", "li_box", "iaf")}
_NORSE_RESETS = {"reset_value": None, "reset_subtract": "subtracts the threshold"}


class Norse(Library):
    """Norse's neurons have their own time step, and take their state as an argument."""

    name, package = "Norse", "norse"
    advice = {"decay": "Norse's to_nir multiplies time constants by its dt, and dt=1 keeps them"}

    def neuron(self, module: Any) -> Neuron | None:
        step = _norse_name(getattr(module, "activation", None))
        if step not in _NORSE_STEPS or not stock_class(module, self.package):
            return None
        p, dt = module.p, module.dt
        reset = _norse_name(p.reset_method) if hasattr(p, "reset_method") else "reset_value"
        if reset not in _NORSE_RESETS:
            return None
        leaks = hasattr(p, "tau_mem_inv")
        return Neuron(
            decay=1 - dt * p.tau_mem_inv if leaks else 1.0,
            gain=dt * p.tau_mem_inv if leaks else 1.0,
            synaptic_decay=1 - dt * p.tau_syn_inv if hasattr(p, "tau_syn_inv") else 0.0,
            rest=getattr(p, "v_leak", 0.0),
            threshold=getattr(p, "v_th", None),
            v_reset=getattr(p, "v_reset", 0.0),
            reset=_NORSE_RESETS[reset],
        )

    def step(self, module: Any) -> float | None:
        dt = getattr(module, "dt", None)
        return None if dt is None else float(dt)

    def layout(self, module: Any) -> Layout:
        whole = {"SNN", "SNNRecurrent", "Lift"} & self.classes(module)
        return "time_batch" if whole else "step"


def _norse_name(function: Any) -> str:
    return str(getattr(function, "__name__", "")) if is_from(function, "norse") else ""


_SINABS_NEURONS = ("IAF", "LIF", "ExpLeak")


class Sinabs(Library):
    """Sinabs's neurons take all steps at once, and count time in steps."""

    name, package = "Sinabs", "sinabs"
    advice = dict.fromkeys(
        ("reset", "spikes per step", "lowest voltage"),
        "NIR's neuron is Sinabs's with reset_fn=MembraneReset(), spike_fn=SingleSpike"
        " and min_v_mem=None",
    )

    def neuron(self, module: Any) -> Neuron | None:
        kind = stock_class(module, self.package) or ""
        if kind.removesuffix("Squeeze").removesuffix("Recurrent") not in _SINABS_NEURONS:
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
        """Read how it spikes and resets, or return None if either function is custom."""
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
        # Sinabs recreates an empty state in the shape of the next input.
        if "StatefulLayer" in self.classes(module):
            for name, state in list(module.named_buffers(recurse=False)):
                setattr(module, name, state.new_zeros(0))


_SNNTORCH_NEURONS = ("Leaky", "Synaptic", "RLeaky", "RSynaptic")
_SNNTORCH_STATES = ("mem", "syn", "spk", "syn_exc", "syn_inh")
# In the order of `reset_mechanism_val`.
_SNNTORCH_MECHANISMS = {"subtract": "subtracts the threshold", "zero": None, "none": "none"}


class SnnTorch(Library):
    """snnTorch's neurons take one step at a time, and keep their state in buffers."""

    name, package = "snnTorch", "snntorch"
    advice = dict.fromkeys(
        ("reset", "reset delay"),
        "NIR's reset is snnTorch's reset_mechanism=\"zero\" with reset_delay=False",
    )

    def neuron(self, module: Any) -> Neuron | None:
        kind = stock_class(module, self.package)
        # `__init__` fixes the delayed reset. Setting `reset_mechanism` later changes only the
        # immediate one.
        late = SNNTORCH_RESETS.get(getattr(getattr(module, "state_function", None), "__name__", ""))
        if kind not in _SNNTORCH_NEURONS or late is None:
            return None
        # RSynaptic computes an immediate reset but does not store it, so it is always delayed.
        delayed = getattr(module, "reset_delay", True) or kind == "RSynaptic"
        at_once = "none" if delayed else list(_SNNTORCH_MECHANISMS)[int(module.reset_mechanism_val)]
        mechanism = late if at_once == "none" else at_once
        # Leaky zeroes its voltage before it adds the next input, so its delay changes nothing.
        harmless = mechanism == "none" or (mechanism, kind) == ("zero", "Leaky")
        extras = {"inhibition": "only the highest fires", "state_quant": "the voltage is quantised"}
        recurrent = getattr(module, "recurrent", None)
        return Neuron(
            decay=module.beta.clamp(0, 1),
            synaptic_decay=module.alpha.clamp(0, 1) if "Synaptic" in kind else 0.0,
            threshold=module.threshold,
            reset=_SNNTORCH_MECHANISMS[mechanism],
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
            if name in _SNNTORCH_STATES and state is not None:
                setattr(module, name, state.new_zeros(0))


_LIBRARIES = (SnnTorch(), Sinabs(), Norse())


def library_of(module: Any) -> Library | None:
    """Find the library that defines the module's class or one of its bases."""
    return next((library for library in _LIBRARIES if library.classes(module)), None)


def default_step(modules: Iterable[Any]) -> float | None:
    """Return the time step in seconds that the modules' libraries agree on, or None."""
    steps = {library.step(module) for module in modules if (library := library_of(module))}
    steps.discard(None)
    return steps.pop() if len(steps) == 1 else None
