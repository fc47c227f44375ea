"""The terms in which every library's neurons, and NIR's own, are described."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

# A number, or a tensor or array with one for each neuron.
Numbers = Any

# What one call of a module takes: (batch, ...), (time, batch, ...), (batch, time, ...) or
# (batch * time, ...).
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
    # The voltage after a spike, where `reset` is None.
    v_reset: Numbers = 0.0
    # What happens after a spike instead, such as "subtracts the threshold".
    reset: str | None = None
    # Whether the reset takes effect in the step after the spike, and changes that step's result.
    late_reset: bool = False
    # None is no limit.
    most_spikes: int | None = 1
    spike_height: Numbers = 1.0
    # The voltage is held at or above this.
    floor: Numbers | None = None
    fires_at_threshold: bool = False
    # Anything else that it does, by the name of the setting.
    extras: tuple[tuple[str, str], ...] = ()
    # The module, or the weight of each neuron, through which its last spikes come back in.
    feedback: Any = None


def is_from(definition: Any, package: str) -> bool:
    """Whether a class or function was defined in a package, or below it."""
    return f"{getattr(definition, '__module__', '')}.".startswith(f"{package}.")


def stock_class(module: Any, package: str) -> str | None:
    """The name of a module's class in a package, unless a subclass has changed how it computes."""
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
    # What to know or do where a setting differs from NIR's, by that setting's name.
    advice: ClassVar[dict[str, str]] = {}

    def classes(self, module: Any) -> set[str]:
        """The names of the module's classes that are this library's."""
        return {kind.__name__ for kind in type(module).__mro__ if is_from(kind, self.package)}

    def neuron(self, module: Any) -> Neuron | None:
        """What the module does, or None if it is not a neuron whose meaning is known."""
        raise NotImplementedError

    def step(self, module: Any) -> float | None:
        """The seconds that one step stands for in an export, or None if the module has no state."""
        raise NotImplementedError

    def layout(self, module: Any) -> Layout:
        """How time is laid out in the input of one call."""
        return "step"

    def reset(self, module: Any) -> None:
        """Give this one module a fresh state. Tensors are replaced, and never written to."""
