"""Checks what was passed to `run` against a NIR graph's Inputs."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....numerics.selection import Batch
from ....schema.errors import FxvizError
from ....schema.graph import Node
from .simulator import Simulator
from .trace import core


def signals_for(network: Simulator, batch: Batch) -> list[Tensor]:
    """One (time, batch, ...) tensor of floats for each Input, in order of name."""
    (args, kwargs), names = batch, [node.name for node in network.inputs]
    if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
        given = f"{len(args)}" + (f" and the keywords {list(kwargs)}" if kwargs else "")
        raise FxvizError(
            f"{network.graph.name!r} takes the inputs {names}, but was given {given}. Pass one "
            "tensor for each, with time first and then batch."
        )
    values = [*args, *(kwargs[name] for name in names[len(args) :])]
    signals = [_signal(node, value) for node, value in zip(network.inputs, values, strict=True)]
    check_shapes(network, signals)
    return [signal.to(signals[0].dtype) for signal in signals]


def _signal(node: Node, value: Any) -> Tensor:
    try:
        signal = value.detach() if isinstance(value, Tensor) else torch.tensor(np.array(value))
    except (TypeError, ValueError, RuntimeError):
        raise FxvizError(
            f"The input {node.name!r} is a {type(value).__name__}, and not an array of numbers. "
            "Pass a tensor, with time first and then batch."
        ) from None
    signal = signal.to_dense()
    if signal.is_complex() or not signal.isfinite().all():
        raise FxvizError(f"The input {node.name!r} is not all real and finite. Pass one that is.")
    return signal if signal.dtype == torch.float64 else signal.float()


def check_shapes(network: Simulator, signals: list[Tensor]) -> None:
    if len(signals) != len(network.inputs):
        raise FxvizError(
            f"{network.graph.name!r} has {len(network.inputs)} Input nodes, but the run has "
            f"{len(signals)} inputs. Compare graphs that take the same inputs."
        )
    for node, signal in zip(network.inputs, signals, strict=True):
        shape = network.takes(node)
        # An Input may have kept dimensions of one from the sample that it was exported with.
        rank = 2 + (shape is None or len(shape) > 0)
        fits = signal.dim() >= rank and (shape is None or core(signal.shape[2:]) == core(shape))
        if not fits or not signal.numel() or signal.shape[:2] != signals[0].shape[:2]:
            wanted = ", ".join(["steps", "batch", *map(str, ["..."] if shape is None else shape)])
            same = ", with the same steps and batch for all inputs" if len(signals) > 1 else ""
            raise FxvizError(
                f"The input has the shape {list(signal.shape)}, which does not fit {node.id!r} of "
                f"{network.graph.name!r}. Pass [{wanted}], with time first{same}."
            )
