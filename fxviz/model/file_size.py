"""What fills the files of a program. Readers measure it, and `cost/size.py` reports on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from .parts import Value
from .privacy import Public, Sentences, public

PartKind = Literal["weight", "delegate", "instructions", "debug", "padding", "other"]


class Part(Struct, frozen=True, omit_defaults=True):
    """Some bytes of a file.

    Attributes:
        kind: `"weight"`, `"delegate"`, `"instructions"`, `"debug"`, `"padding"` or `"other"`. A
            delegate's part leaves out the weights that were found in it.
        name: A weight's name, or else its dtype and shape. For another kind, what it is.
        module: The module that it belongs to, or None where the file does not say.
        bytes: Its size.
        file: The name of the file that holds it.
        backend: The backend that it is stored for, or None.
    """

    kind: Public[PartKind]
    name: Sentences[str]
    module: Public[str | None]
    bytes: Public[int]
    file: str = ""
    backend: Public[str | None] = None
    value: Public[Value | None] = None
    # The id of its node, if that is in the graph that keeps this record.
    node: Public[str | None] = None
    # The kind of work that reads a weight, such as "embedding".
    use: Public[str] = ""
    # The place in `FileSize.parts` of an earlier part that has the same bytes.
    copy_of: Public[int | None] = None
    # The op whose result it is, if constant folding made it.
    folded: Public[str] = ""
    # Whether samples of it compress to under a tenth.
    repeats: Public[bool] = False


class FileSize(Struct, omit_defaults=True):
    """The parts of a program's files. Its first method keeps this, in its `SourceFacts`."""

    parts: Public[list[Part]]
    # That method's arenas, and the buffers in them that keep their values between calls.
    arena_bytes: Public[int] = 0
    buffers: Public[list[Part]] = []
    # What each constant method returns, as text.
    constants: Sentences[dict[str, str]] = {}
    # What the parts leave out, and why. It is an error if a file of weights was the wrong one.
    note: Sentences[str] = ""
    is_error: Public[bool] = False


def with_rest(
    parts: Sequence[Part], total: int, kind: PartKind, name: str, file: str
) -> list[Part]:
    """Add a part for what some parts leave of `total` bytes."""
    rest = total - sum(part.bytes for part in parts)
    if rest < 0:
        raise ValueError("its parts overlap")
    return [*parts, *[Part(kind, public(name), None, rest, file)] * bool(rest)]
