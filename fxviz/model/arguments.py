"""Converts a node's arguments to JSON and back, and prints them.

None, booleans, strings, lists and most numbers are themselves. Anything else is an object with
one key that says what it is. A reference is `{"ref": 0}` and means the node's next use, so that
the same call in two layers is stored once.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from .parts import Ref, Text
from .privacy import LEFT_OUT

_REF = {"ref": 0}
_SAFE_INTEGER = 2**53

# The strings with which torch's own operators choose what to do, and the kinds of device.
_OPTIONS = (
    "none|mean|sum|prod|amax|amin|batchmean|tanh|relu|gelu|floor|trunc|constant|reflect|replicate"
    "|circular|zeros|border|reflection|same|valid|nearest|nearest-exact|linear|bilinear|bicubic"
    "|trilinear|area|left|right|ij|xy|fro|nuc|forward|backward|ortho"
    r"|(?:cpu|cuda|meta|mps|xpu)(?::\d+)?"
)
_LITERAL = re.compile(
    r"(?:[-+*/%<=>()\[\], ]|(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?j?|(?:s|u|zuf|zf)\d+)(?![\w.])"
    r"|(?:None|True|False|Ellipsis|inf|nan|slice|device|type|index|(?:a )?Tensor)\b"
    r"|(?:Float|Double|Half|BFloat16|Long|Int|Bool)\b|(?:torch|aten|prims)(?:\.\w+)+(?![\w.])"
    # An option, or the equation of an einsum.
    rf"|'(?:{_OPTIONS}|[a-zA-Z., ]+->[a-zA-Z. ]*)')*"
)


def encode_argument(value: Any) -> Any:
    kind = type(value)
    if kind is Ref:
        return _REF
    if kind is int:
        return value if -_SAFE_INTEGER < value < _SAFE_INTEGER else {"int": str(value)}
    if kind is list:
        return list(map(encode_argument, value))
    if kind is float:
        # JavaScript would print 1.0 as 1, and JSON has no infinity.
        plain = math.isfinite(value) and not value.is_integer()
        return value if plain else {"float": repr(value)}
    if kind is Text:
        return {"text": str(value)}
    if kind is tuple:
        return {"tuple": [encode_argument(item) for item in value]}
    if kind is dict:
        return {"dict": [[key, encode_argument(item)] for key, item in value.items()]}
    if kind is slice:
        return {"slice": [encode_argument(part) for part in (value.start, value.stop, value.step)]}
    return value


def public_literal(text: str) -> str:
    """Keep a printed value only if it is made of numbers, sizes, and torch's names and options."""
    return text if _LITERAL.fullmatch(text) else LEFT_OUT


def public_argument(value: Any) -> Any:
    """Copy an encoded argument without the user's strings. A dict's keys are numbered instead."""
    if isinstance(value, str):
        return value if _LITERAL.fullmatch(repr(value)) else LEFT_OUT
    if isinstance(value, list):
        return list(map(public_argument, value))
    if not isinstance(value, dict):
        return value
    ((tag, body),) = value.items()
    if tag == "dict":
        return {tag: [[f"<key {i}>", public_argument(item)] for i, (_, item) in enumerate(body)]}
    return {tag: public_literal(body) if isinstance(body, str) else public_argument(body)}


def decode_argument(value: Any, refs: Iterator[Ref]) -> Any:
    if isinstance(value, list):
        return [decode_argument(item, refs) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, body),) = value.items()
    if tag == "ref":
        return next(refs)
    if tag == "tuple":
        return tuple(decode_argument(body, refs))
    if tag == "slice":
        return slice(*decode_argument(body, refs))
    if tag == "dict":
        return {key: decode_argument(item, refs) for key, item in body}
    return {"int": int, "float": float, "text": Text}[tag](body)


def format_argument(value: Any) -> str:
    """Print an argument as Python would, with each reference as a node's name."""
    if isinstance(value, Ref):
        return value.node.rpartition("/")[2]
    if isinstance(value, list):
        return f"[{', '.join(map(format_argument, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(format_argument, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {format_argument(v)}" for k, v in value.items()) + "}"
    if isinstance(value, slice):
        return f"slice{format_argument((value.start, value.stop, value.step))}"
    return repr(value)


def map_refs(value: Any, change: Callable[[Ref], Any]) -> Any:
    """Copy an argument, with `change` applied to each reference in it."""
    if isinstance(value, Ref):
        return change(value)
    if isinstance(value, list | tuple):
        return type(value)(map_refs(item, change) for item in value)
    if isinstance(value, dict):
        return {key: map_refs(item, change) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*map_refs((value.start, value.stop, value.step), change))
    return value
