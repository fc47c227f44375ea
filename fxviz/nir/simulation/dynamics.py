"""NIR's primitives, as functions of a block of steps with the shape (time, batch, ...).

One that has a state keeps it from call to call, so a block may be all the steps or only one.
Neurons follow forward Euler: the current moves first, then the voltage with that new current, and
a neuron whose voltage is above its threshold fires and is reset in the same step.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..fields import NEURONS, SPIKING
from .stage import core

STATEFUL = (*NEURONS, "Delay")
WEIGHTED = ("Linear", "Affine", "Conv1d", "Conv2d")

Step = Callable[[Tensor], Tensor]
Parameters = Mapping[str, Tensor]

# As a share of the threshold. Two float32 orders of the same sums stay closer than this.
_ROUNDING = 1e-5


def stateless(kind: str, p: Parameters, settings: Mapping[str, Any]) -> Step:
    if kind in ("Linear", "Affine"):
        return lambda x: _affine(x, p["weight"], p.get("bias"))
    if kind in ("Conv1d", "Conv2d"):
        return lambda x: _convolve(x, 1 if kind == "Conv1d" else 2, p, settings)
    if kind in ("SumPool2d", "AvgPool2d"):
        return lambda x: _pool(x, kind == "SumPool2d", settings)
    if kind == "Flatten":
        return lambda x: _flatten(x, settings)
    if kind == "Scale":
        return lambda x: x * _for_each(p["scale"], x)
    if kind == "Threshold":
        return lambda x: (x > _for_each(p["threshold"], x)).to(x.dtype)
    assert kind in ("Input", "Output", "Identity", "NIRGraph"), kind
    return lambda x: x


def _for_each(parameter: Tensor, x: Tensor) -> Tensor:
    """A parameter in a shape that spreads over one step of one sample of `x`."""
    shape, own = x.shape[2:], parameter.shape
    if core(own) == core(shape):
        return parameter.reshape(shape).to(x.dtype)
    pairs = zip(reversed(own), reversed(shape), strict=False)
    if len(own) > len(shape) or any(mine not in (1, theirs) for mine, theirs in pairs):
        raise ValueError(f"its parameters are {list(own)}, but it gets {list(shape)}")
    return parameter.to(x.dtype)


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.dim() < 3 or x.shape[-1] != weight.shape[-1]:
        raise ValueError(f"it takes [{weight.shape[-1]}], but gets {list(x.shape[2:])}")
    weight = weight.to(x.dtype)
    y = functional.linear(x, weight) if weight.dim() == 2 else (weight @ x[..., None])[..., 0]
    return y if bias is None else y.add_(_for_each(bias, y))


def _sizes(settings: Mapping[str, Any], name: str, default: Any, rank: int) -> tuple[int, ...]:
    value = settings.get(name, default)
    values = value if isinstance(value, tuple) else (value,)
    return tuple(map(int, values * rank if len(values) == 1 else values))


def _convolve(x: Tensor, rank: int, p: Parameters, settings: Mapping[str, Any]) -> Tensor:
    weight, (groups,) = p["weight"].to(x.dtype), _sizes(settings, "groups", 1, 1)
    channels = weight.shape[1] * groups
    if x.dim() < rank + 3 or x.shape[-rank - 1] != channels:
        raise ValueError(
            f"it takes {channels} channels of {rank} dimensions, but gets {list(x.shape[2:])}"
        )
    bias, padding = p.get("bias"), settings.get("padding")
    y = (functional.conv1d if rank == 1 else functional.conv2d)(
        x.flatten(0, -rank - 2),
        weight,
        None if bias is None else bias.to(x.dtype).flatten().expand(len(weight)).contiguous(),
        _sizes(settings, "stride", 1, rank),
        padding if isinstance(padding, str) else _sizes(settings, "padding", 0, rank),
        _sizes(settings, "dilation", 1, rank),
        groups,
    )
    return torch.unflatten(y, 0, x.shape[: -rank - 1])


def _pool(x: Tensor, sums: bool, settings: Mapping[str, Any]) -> Tensor:
    if x.dim() < 4:
        raise ValueError(f"it pools over two dimensions, but gets {list(x.shape[2:])}")
    kernel = _sizes(settings, "kernel_size", None, 2)
    rows, columns = _sizes(settings, "padding", 0, 2)
    # torch's own padding may be at most half a window.
    padded = functional.pad(x, (columns, columns, rows, rows)) if rows or columns else x
    stride = _sizes(settings, "stride", kernel, 2)
    divisor = 1 if sums else None
    y = functional.avg_pool2d(padded.flatten(0, -3), kernel, stride, divisor_override=divisor)
    return torch.unflatten(y, 0, x.shape[:-2])


def _flatten(x: Tensor, settings: Mapping[str, Any]) -> Tensor:
    rank = x.dim() - 2
    (start,), (end,) = _sizes(settings, "start_dim", 1, 1), _sizes(settings, "end_dim", -1, 1)
    first, last = (i + rank if i < 0 else i for i in (start, end))
    if not 0 <= first <= last + 1 <= rank + 1:
        raise ValueError(f"{list(x.shape[2:])} has no dimensions {start} to {end}")
    return x.reshape(*x.shape[: first + 2], -1, *x.shape[last + 3 :])


def euler_terms(kind: str, p: Parameters, dt: float) -> dict[str, Tensor]:
    """The factors of `i ← keep·i + take·x` and `v ← decay·v + gain·i + drift`, in float64."""
    wide = {name: value.double() for name, value in p.items()}
    tau, zero = wide.get("tau", wide.get("tau_mem")), torch.zeros(())
    if tau is None:
        terms = {"decay": zero + 1, "gain": dt * wide["r"], "drift": zero, "rest": zero}
    else:
        share, rest = dt / tau, wide["v_leak"]
        terms = {"decay": 1 - share, "gain": share * wide["r"], "drift": share * rest, "rest": rest}
    if "tau_syn" in wide:
        share = dt / wide["tau_syn"]
        terms |= {"keep": 1 - share, "take": share * wide["w_in"]}
    if not all(term.isfinite().all() for term in terms.values()):
        raise ValueError("a time constant is zero, or a parameter such as r is infinite")
    if kind in SPIKING:
        terms |= {"threshold": wide["v_threshold"], "reset": wide["v_reset"]}
    return terms


class Neurons:
    """A layer that starts at rest. `guide` has another run's spikes, to settle ties by."""

    def __init__(self, terms: Parameters, guide: Tensor | None) -> None:
        self.terms, self.guide = terms, guide
        self.ties = self.now = 0

    def _start(self, x: Tensor) -> None:
        self.terms = {name: _for_each(term, x) for name, term in self.terms.items()}
        self.i = torch.zeros_like(x[0])
        self.v = self.i + self.terms["rest"]
        if self.guide is not None and core(self.guide.shape[1:]) == core(x.shape[1:]):
            self.guide = self.guide.reshape(-1, *x.shape[1:]) != 0
            self.margin = _ROUNDING * self.terms["threshold"].abs().nan_to_num(posinf=0)
        else:
            self.guide = None

    def __call__(self, x: Tensor) -> Tensor:
        if not self.now:
            self._start(x)
        terms = self.terms
        if "keep" in terms:
            x = x * terms["take"]
            for current in x:
                self.i = current.addcmul_(terms["keep"], self.i)
        # Each step's drive is overwritten by that step's output.
        out = torch.addcmul(terms["drift"], terms["gain"], x)
        decay, threshold, v = terms["decay"], terms.get("threshold"), self.v
        for row in out:
            v = torch.addcmul(row, decay, v)
            if threshold is None:
                row.copy_(v)
            else:
                fired = v > threshold if self.guide is None else self._settled(v, threshold)
                row.copy_(fired)
                v = torch.where(fired, terms["reset"], v)
            self.now += 1
        self.v = v
        return out

    def _settled(self, v: Tensor, threshold: Tensor) -> Tensor:
        assert self.guide is not None
        fired = v > threshold
        if torch.equal(fired, self.guide[self.now]):
            return fired
        tied = (fired != self.guide[self.now]) & ((v - threshold).abs() <= self.margin)
        self.ties += int(tied.sum())
        return fired ^ tied


class Delay:
    """Gives each element as it was a whole number of steps ago, and zero before that."""

    def __init__(self, steps: Tensor) -> None:
        self.steps = steps
        self.past: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        steps = _for_each(self.steps, x).long()
        joined = x if self.past is None else torch.cat([self.past, x])
        times = torch.arange(len(joined) - len(x), len(joined)).view(-1, *[1] * (x.dim() - 1))
        then = (times - steps).expand(x.shape)
        self.past = joined[max(len(joined) - int(steps.max()), 0) :]
        return torch.where(then >= 0, joined.gather(0, then.clamp(min=0)), 0)
