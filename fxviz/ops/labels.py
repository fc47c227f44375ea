"""Decides how a call is drawn: its form, and the short caption beside its name."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from ..model.parts import CONVERSIONS, Form, Look, Text, short_dtype
from ..model.privacy import public
from .table import is_view, operator, short_name

_CHECKS = ("_assert", "_functional_assert", "sym_constrain_range", "_functional_sym_constrain")
_CHECK_TARGETS = {"torch._check", "torch._check_is_size", "executorch.exir.memory.free"}
_QUANTIZED = ("quantized_decomposed.", "torchao.")

# Arguments that tell a reader most about a call. Sizes are left to the shapes on its edges.
_TELLING = {"dim", "dims", "dim0", "dim1", "other", "exponent", "index", "dtype", "start_dim"}
_TELLING |= {"a", "b", "min", "max", "min_val", "max_val", "kernel_size", "name", "diagonal"}
_BARE = {"other", "exponent", "dtype", "a", "b", "name"}
_CAPTION_LENGTH = 18
_PYTHON_OPERATOR = ("a", "b")


def call_look(op: str, target: str, label: str | None, args: dict[str, Any]) -> Look:
    """Choose how to draw a call. `label` is its short name, if the reader knows one."""
    plain = _plain_look(op, target, label)
    if plain.form in CONVERSIONS:
        caption = quantization_caption(plain.label, args)
    elif "arg1" in args and target.startswith("operator."):
        caption = caption_of(_named(args, _PYTHON_OPERATOR))
    else:
        caption = caption_of(_named(args, ("self", "name")) if target == "getattr" else args)
    return _captioned(plain, caption) if caption else plain


@lru_cache(maxsize=4096)
def _plain_look(op: str, target: str, label: str | None) -> Look:
    label = label or short_name(target)
    form = form_of(target, label)
    return Look(form, label, family=family_of(form, label), view=is_view(op, target, label))


@lru_cache(maxsize=4096)
def _captioned(look: Look, caption: str) -> Look:
    return replace(look, caption=caption)


def _named(args: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Rename `arg0`, `arg1` and so on, since printed text only numbers its arguments."""
    known = {f"arg{index}": name for index, name in enumerate(names)}
    return {known.get(name, name): value for name, value in args.items()}


def family_of(form: Form, label: str) -> str:
    return operator(label).kind if form == "op" else ""


def form_of(target: str, label: str) -> Form:
    if label.startswith(_CHECKS) or target in _CHECK_TARGETS:
        return "check"
    if target == "executorch.exir.memory.alloc":
        return "scratch"
    if target.startswith(_QUANTIZED) and label.startswith("quantize_"):
        return "quantize"
    if target.startswith(_QUANTIZED) and label.startswith("dequantize_"):
        return "dequantize"
    return "op"


def caption_of(args: dict[str, Any]) -> str:
    caption = ""
    if _TELLING.isdisjoint(args):
        return caption
    for name, value in args.items():
        if name not in _TELLING or not (text := _literal(value)):
            continue
        if name == "dim1" and caption.startswith("dim0="):
            caption = f"{caption[5:]} ↔ {text}"
            continue
        longer = f"{caption} {text if name in _BARE else f'{name}={text}'}".lstrip()
        if len(longer) <= _CAPTION_LENGTH:
            caption = longer
    quotes_a_string = any(type(args[name]) is str for name in _TELLING.intersection(args))
    return caption if quotes_a_string else public(caption)


def quantization_caption(label: str, args: dict[str, Any], is_dynamic: bool = False) -> str:
    """Make a caption such as `i8 scale 0.0213 zp -3`. A dynamic scale is computed from an input."""
    args = _named(args, operator(label).parameters)
    dtype = _literal(args.get("dtype", args.get("output_dtype", args.get("input_dtype"))))
    scale, zero = args.get("scale"), args.get("zero_point")
    if isinstance(scale, int | float) and isinstance(zero, int):
        return public(f"{dtype} scale {scale:.3g} zp {zero}")
    if is_dynamic:
        return public(f"{dtype} dynamic scale")
    return public(f"{dtype} per channel" if "axis" in args else dtype)


def _literal(value: Any) -> str:
    kind = type(value)
    if kind is int or kind is str:
        return str(value)
    if kind is float:
        return f"{value:.4g}"
    if kind is Text and value.startswith("torch."):
        return short_dtype(value[6:])
    if kind in (list, tuple) and all(type(item) is int for item in value):
        return ",".join(map(str, value))
    return ""
