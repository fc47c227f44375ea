"""A quantiser's observers and annotations, which it leaves in a prepared model."""

from __future__ import annotations

import math
from typing import Any

import torch

from ...schema.parts import Look
from ...schema.privacy import public
from .compat import is_annotated


def is_observer(module: Any) -> bool:
    """An observer or a fake quantiser passes its input on, and keeps the range that it has seen."""
    return isinstance(module, torch.nn.Module) and hasattr(module, "calculate_qparams")


def observer_look(module: Any) -> Look:
    """It is drawn on its edge, as the quantise node that it will become."""
    holder = getattr(module, "activation_post_process", module)  # A fake quantiser holds one.
    low, high = (getattr(holder, name, None) for name in ("min_val", "max_val"))
    if getattr(holder, "is_dynamic", False):
        caption = "dynamic range"
    elif not (isinstance(low, torch.Tensor) and isinstance(high, torch.Tensor)) or low.is_meta:
        caption = "no range"
    elif not low.numel() or math.isinf(low.min()):
        caption = "not calibrated"
    else:
        caption = f"{float(low.min()):.3g} … {float(high.max()):.3g}"
    return Look("quantize", type(module).__name__, public(caption), view=True)


def annotation_text(annotation: Any) -> str:
    """Its own repr is so long that the one fact that matters would be cut off."""
    inputs = ", ".join(str(node) for node in getattr(annotation, "input_qspec_map", ()))
    output = getattr(annotation, "output_qspec", None) is not None
    return f"_annotated={is_annotated(annotation)}, inputs=[{inputs}], output={output}"
