"""Says which stored data is structure and which is the user's text, for `source=False`.

Each field of a stored record declares it in its type, and `public_part` follows that:

    class Remark(Struct):
        node: Public[str]       # Structure. A record inside it follows its own declarations.
        text: Sentences[str]    # Text, of which only what was passed through `public` is kept.
        where: str = ""         # It does not say, so it is private and is left empty.

A sentence joins our words and the user's with `+`:

    Remark("add", public(f"It failed at {id!r} with ") + message)

Any other operation on it gives a plain string, which is private as a whole.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Struct
from msgspec.structs import replace

T = TypeVar("T")

LEFT_OUT = "<left out>"

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Sentence(str):
    """Text that knows its `public` form, in which the user's parts are left out."""

    __slots__ = ("public",)
    public: str

    def __add__(self, other: str) -> str:
        return joined("", (self, other))

    def __radd__(self, other: str) -> str:
        return joined("", (other, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _sentence, (str(self), self.public)


def _sentence(text: str, form: str) -> Sentence:
    made = Sentence(text)
    made.public = form
    return made


def public(value: T) -> T:
    """Mark some text, or all the text in a record or a collection, as structure.

    It may hold fxviz's own words, names, shapes and measurements. A `Sentence` in it keeps the
    public form that it has.
    """
    return _map_text(value, _as_public)  # type: ignore[no-any-return]


def private(text: str) -> str:
    """Mark the user's text inside a record that is passed to `public`."""
    return _sentence(text, text and LEFT_OUT)


def _as_public(text: str) -> str:
    return _sentence(text, text) if text and type(text) is str else text


def redacted(text: str) -> str:
    """Give the public form of some text."""
    return _as_public(text.public) if isinstance(text, Sentence) else text and LEFT_OUT


def joined(separator: str, parts: Iterable[str]) -> str:
    """Join texts as `str.join` does, and keep track of which are public."""
    parts = list(parts)
    form = separator.join(map(redacted, parts)).replace(LEFT_OUT * 2, LEFT_OUT)
    return _sentence(separator.join(parts), form)


def edited(text: str, edit: Callable[[str], str]) -> str:
    """Apply an edit, such as a cut, to some text and to its public form alike."""
    if isinstance(text, Sentence):
        return _sentence(edit(str(text)), edit(text.public))
    return edit(text)


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return type(value)([_map_text(item, change) for item in value])
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, Struct):
        names = _rules(type(value)).kept
        return replace(value, **{name: _map_text(getattr(value, name), change) for name in names})
    return value


class Kept(NamedTuple):
    """Declares a field that is public in part. `part` gives that, from its value and its record."""

    part: Callable[[Any, Any], Any]


_STRUCTURE = object()
Public = Annotated[T, _STRUCTURE]
Sentences = Annotated[T, Kept(lambda value, _: _map_text(value, redacted))]


class _Rules(NamedTuple):
    """A record's fields by what they declare. Structure that holds no record is not listed."""

    nested: list[str]
    kept: dict[str, Kept]
    private: list[msgspec.structs.FieldInfo]


@cache
def _rules(kind: Any) -> _Rules:
    rules, hints = _Rules([], {}, []), get_type_hints(kind, include_extras=True)
    for field in msgspec.structs.fields(kind):
        hint = hints[field.name]
        marks = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        if kept := next((mark for mark in marks if isinstance(mark, Kept)), None):
            rules.kept[field.name] = kept
        elif _STRUCTURE not in marks:
            rules.private.append(field)
        elif _holds_records(hint):
            rules.nested.append(field.name)
    return rules


def _holds_records(hint: Any) -> bool:
    if get_origin(hint):
        return any(map(_holds_records, get_args(hint)))
    return hint is Any or (isinstance(hint, type) and issubclass(hint, Struct))


def _walk(value: Any, changes: Callable[[Any, _Rules], dict[str, Any]]) -> Any:
    """Copy a value, with `changes` made to each record that its public fields lead to."""
    if isinstance(value, Struct):
        rules = _rules(type(value))
        fields = {name: _walk(getattr(value, name), changes) for name in rules.nested}
        return replace(value, **fields, **changes(value, rules))
    if isinstance(value, list | tuple):
        return type(value)([_walk(item, changes) for item in value])
    if isinstance(value, dict):
        return {key: _walk(item, changes) for key, item in value.items()}
    return value


def public_part(record: T) -> T:
    """Copy a record without the user's text."""

    def changes(each: Any, rules: _Rules) -> dict[str, Any]:
        kept = {name: rule.part(getattr(each, name), each) for name, rule in rules.kept.items()}
        return kept | {f.name: _empty(f, getattr(each, f.name)) for f in rules.private}

    return _walk(record, changes)  # type: ignore[no-any-return]


def _empty(field: msgspec.structs.FieldInfo, value: Any) -> Any:
    return type(value)() if field.default is msgspec.NODEFAULT else field.default


def with_public_forms(record: T, forms: Mapping[str, str]) -> T:
    """Copy a record that was read from a file, and give its sentences the forms listed there."""

    def restored(text: str) -> str:
        return _sentence(text, forms[text] or text) if text in forms else text

    def changes(each: Any, rules: _Rules) -> dict[str, Any]:
        return {name: _map_text(getattr(each, name), restored) for name in rules.kept}

    return _walk(record, changes) if forms else record


def without_controls(text: str) -> str:
    """Replace the characters that can steer a terminal or break a line."""
    return _CONTROL.sub("\ufffd", text)


def printable(text: str) -> str:
    """Make one line of a report safe to print. What stdout cannot encode becomes an escape."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return without_controls(text).encode(encoding, "backslashreplace").decode(encoding)
