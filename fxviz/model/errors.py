"""The errors that bad input raises, and the sizes past which it is refused.

Each limit can be raised through the environment.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .masking import without_values
from .privacy import edited, public

# The most characters of another library's error that a message quotes.
_LINE = 300


class FxvizError(Exception):
    """Bad input. The message names the thing, the cause and the way out.

    Example:
        ```python
        try:
            fxviz.load("model.pt")
        except fxviz.FxvizError as error:
            print(error)
        ```
    """


class LimitError(FxvizError):
    """A source is past a limit of size or nesting. It is not damaged, and no node is to blame."""


class NotFoundError(FxvizError, LookupError):
    """A node, graph or overlay was asked for by a name that it does not have."""


@contextmanager
def guarded(warnings: list[str], what: str, *refusals: type[Exception]) -> Iterator[None]:
    """Turn the failure of an analysis into a warning, so that it never costs the graphs.

    Args:
        warnings: The list to add to. The same warning is never added twice.
        what: What the analysis gives, such as "costs".
        *refusals: The errors that are about the user's input, and so are raised.
    """
    try:
        yield
    except refusals:
        raise
    except Exception as error:
        text = public(f"Some {what} may be missing, since fxviz failed with ")
        text += sentence(one_line(error))
        if text not in warnings:
            warnings.append(text)


@contextmanager
def unless_moved(feature: str) -> Iterator[None]:
    """Leave the block with a warning, if a private name that it needs is not in this torch.

    As a decorator, it makes the function return None then.
    """
    try:
        yield
    except (AttributeError, ImportError) as error:
        if type(getattr(error, "obj", None)).__module__.startswith("fxviz."):
            raise  # That is no name of torch's.
        cause = f"this torch lacks a name that it needs ({one_line(error)})"
        warnings.warn(f"fxviz cannot {feature}, since {cause}.", RuntimeWarning, stacklevel=1)


def suggest(name: object, known: Iterable[str]) -> str:
    """Make a "Did you mean" sentence from the known names that are close to `name`, if any."""
    import difflib

    near = difflib.get_close_matches(str(name), list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def one_line(error: BaseException) -> str:
    """Shorten another library's exception to one line, to quote it in a message.

    Only its class is public, and the values of any tensor in it are masked.
    """
    first = next((line.strip() for line in str(error).splitlines() if line.strip()), "")
    name, first = type(error).__name__, shortened(without_values(first[: 20 * _LINE]), _LINE)
    return public(f"{name}: ") + first if first else public(name)


def shortened(text: str, limit: int) -> str:
    """Cut text to `limit` characters, after a whole word if possible, and add an ellipsis."""
    if len(text) <= limit:
        return text
    return (text[: limit + 1].rpartition(" ")[0] or text[:limit]).rstrip() + " …"


def sentence(text: str) -> str:
    """Add a full stop to some text, unless it ends a sentence already."""
    return edited(text, lambda each: each if each.endswith((".", "?", "!", "…")) else f"{each}.")


_DEFAULTS = {"NODES": 2_000_000, "NESTING": 64, "BYTES": 2**30}


def limit(name: str) -> int:
    given = os.environ.get(f"FXVIZ_MAX_{name}")
    try:
        return int(given) if given else _DEFAULTS[name]
    except ValueError:
        raise FxvizError(f"FXVIZ_MAX_{name} is {given!r}. Set it to a whole number.") from None


def check_limit(name: str, size: int, what: str) -> None:
    """Raise LimitError if `size` is past a limit. `what` starts the message: "model.pt2 has"."""
    if size > limit(name):
        unit = "levels of nesting" if name == "NESTING" else name.lower()
        raise LimitError(
            f"{what} more than {limit(name):,} {unit}. Set FXVIZ_MAX_{name} to raise the limit."
        )
