"""Judges a step that loses precision on purpose, such as quantisation or a cast.

Such a step is known by what it adds to the graph: quantise ops, narrow weights or narrow floats.
It fails only if it ruins a result. Later steps may be about as far from the float results as it is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..fx.compat import tree_leaves
from ..model.graph import Graph
from ..model.parts import bytes_per_element
from ..model.privacy import public
from ..ops.formulas import static_shape
from .distance import is_comparable, is_dense, is_packed, sqnr_db, widened
from .results import OutputComparison, ResultDifference
from .tolerance import is_inexact, rms

# A result is ruined below this SQNR. docs/numbers.md has the measurements behind it.
RUINED_DB = 10.0
# Two runs of one quantised model round some values to other steps, and so have other noise.
_NOISE_FACTOR = 1.5


class Precision(NamedTuple):
    """What a stage computes in."""

    # Its float dtypes, and its kinds of quantisation.
    kinds: frozenset[str] = frozenset()
    # How many of its weights' elements are stored in under four bytes, and how many are not.
    narrow: int = 0
    wide: int = 0

    @classmethod
    def of(cls, graph: Graph, dtypes: Iterable[torch.dtype] = ()) -> Precision:
        """`dtypes` are those that a run gave, since a traced graph may know none."""
        kinds = {str(dtype).removeprefix("torch.") for dtype in dtypes}
        sizes = {True: 0, False: 0}
        for node in graph.walk():
            held = [value for _, value in node.look.weights]
            kinds.update(value.dtype or "" for value in (*node.outputs, *held))
            for value in node.outputs if node.look.form == "weight" else held:
                dtype, shape = value.stored_dtype or value.dtype or "", static_shape(value) or ()
                if len(shape) > 1 and dtype not in ("bool", "int32", "int64"):
                    sizes[bytes_per_element(dtype) < 4] += math.prod(shape)
        kinds = {kind for kind in kinds if "float" in kind}
        if "quantization" in graph.overlays:
            kinds.add("quantised")
        names = (f"{node.target} {node.look.label} {node.module_class}" for node in graph.walk())
        if any("fakequant" in name.lower().replace("_", "") for name in names):
            kinds.add("simulated")
        return cls(frozenset(kinds), sizes[True], sizes[False])

    def is_below(self, earlier: Precision) -> bool:
        """Tell whether a step from `earlier` to this gives up precision."""
        added = self.kinds - earlier.kinds - {"float64"}
        if earlier.kinds != {"float64"}:
            added -= {"float32"}
        return bool(added) or (self.narrow > earlier.narrow and self.wide < earlier.wide)


class Loss(NamedTuple):
    """How far the worst result of a lossy step is from the reference's."""

    sqnr_db: float
    cosine: float
    # The share of its rows whose largest element is the same one.
    top_1: float
    # Whether the places that an attention mask marks as padding were left out.
    is_unpadded: bool = False

    @classmethod
    def of(cls, actual: torch.Tensor, expected: torch.Tensor) -> Loss:
        a, b = (torch.atleast_1d(widened(each)) for each in (actual, expected))
        if not is_inexact(expected):
            return cls(math.nan, math.nan, float((a == b).double().mean()))
        same = float((a.argmax(-1) == b.argmax(-1)).double().mean())
        # A mask's fill would drown the signal.
        a, b = (each[b.abs() < 1e30] for each in (a, b))
        cosine = float(torch.cosine_similarity(a, b, 0, 1e-300))
        return cls(sqnr_db(a, b), cosine, same)

    @property
    def is_ruin(self) -> bool:
        return self.top_1 < 0.5 if math.isnan(self.sqnr_db) else self.sqnr_db < RUINED_DB

    @property
    def rank(self) -> tuple[bool, float, float]:
        """Sorts the worst first."""
        return not self.is_ruin, math.inf if math.isnan(self.sqnr_db) else self.sqnr_db, self.top_1

    def __str__(self) -> str:
        top = f"top-1 agreement {self.top_1:.0%}" + " outside the padding" * self.is_unpadded
        if math.isnan(self.sqnr_db):
            return top
        return f"SQNR {self.sqnr_db:.1f} dB, cosine {self.cosine:.4f} and {top}"


def judge_loss(comparison: OutputComparison, batch: Any) -> tuple[OutputComparison, Loss | None]:
    """Keep only the faults that are ruined results, and measure the worst loss."""
    losses: list[Loss] = []

    def judged(each: ResultDifference) -> ResultDifference:
        if not each.text or not each.values or not each.values[1].numel():
            return each
        a, b = each.values
        is_cast = a.is_floating_point() and b.is_floating_point() and is_comparable(a, b)
        if not (each.is_numeric or (is_cast and math.isfinite(each.error))):
            return each
        loss = Loss.of(a, b)
        # Nothing trains a model's results at padding, so a little noise moves them far.
        for mask in _attention_masks(batch, b) if loss.is_ruin else ():
            if not (unpadded := Loss.of(a[mask], b[mask])).is_ruin:
                loss = unpadded._replace(is_unpadded=True)
        losses.append(loss)
        text = public(f"{each.name} is ruined, with {loss}.")
        return each._replace(text=text if loss.is_ruin else "")

    found = comparison._replace(differences=list(map(judged, comparison.differences)))
    return found, min(losses, key=lambda loss: loss.rank, default=None)


def _attention_masks(batch: Any, result: torch.Tensor) -> Iterator[torch.Tensor]:
    """Find the inputs that have a 1 for each of a result's tokens, and a 0 for its padding."""
    for x in tree_leaves(batch):
        # In torch's own masks, which are bool, it is the padding that is True.
        if not is_dense(x) or x.dtype not in (torch.int32, torch.int64):
            continue
        fits = result.dim() > 2 and x.shape == result.shape[:2]
        if fits and x.unique().tolist() == [0, 1] and x.any(1).all():
            yield x.bool().to(result.device)


def is_within_noise(actual: torch.Tensor, lossy: torch.Tensor, expected: torch.Tensor) -> bool:
    """Tell whether a value is about as close to the reference's as a lossy step's value is."""
    if not (is_comparable(actual, expected) and is_comparable(lossy, expected)):
        return False
    a, near, b = map(widened, (actual, lossy, expected))
    if not is_inexact(expected):
        return int((a != b).sum()) <= 2 * int((near != b).sum())
    mine, theirs = (rms((each - b)[b.abs() < 1e30]) for each in (a, near))
    return mine <= (_NOISE_FACTOR + 4 / math.sqrt(b.numel() or 1)) * theirs


def has_narrower_weights(built: Any, model: Any) -> bool:
    """Tell whether one module is a quantised or cast copy of another."""
    if not (isinstance(built, torch.nn.Module) and isinstance(model, torch.nn.Module)):
        return False

    def kinds(module: torch.nn.Module) -> set[Any]:
        held = tree_leaves(list(module.state_dict().values()))
        tensors = (each for each in held if isinstance(each, torch.Tensor) and each.dim() > 1)
        return {
            type(each) if is_packed(each) else each.dtype
            for each in tensors
            if is_packed(each) or (each.element_size() < 4 and each.dtype is not torch.bool)
        }

    return bool(kinds(built) - kinds(model))
