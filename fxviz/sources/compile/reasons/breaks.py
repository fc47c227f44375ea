"""Reads the reason and the place of a graph break."""

from __future__ import annotations

import re

from ....schema.parts import Frame
from ....schema.privacy import public
from .stacks import frames_in, is_users, place_of
from .story import Finding

TRACEBACK = "Traceback (most recent call last):"
_AT = re.compile(r"Graph break.* in user code at (.+):(\d{1,9})")
_REASON = re.compile(r"^(?:Graph Break )?Reason: ", re.MULTILINE)
_AFTER_REASON = re.compile(
    r"\n\s*(?:User code traceback:|Developer debug context:|from user code:|Set TORCHDYNAMO_VERB)"
)
# Dynamo names the kind of a break in fixed words, and then explains this one.
_KIND = re.compile(r".+\n(?=\s*Explanation: )")
_PREAMBLES = ("Encountered graph break", "Failed to handle graph break")


def read_break(payload: str) -> Finding:
    # What follows is Dynamo's own stack.
    told = payload.partition(TRACEBACK)[0] or payload
    reason = without_debugging(_REASON.split(told, maxsplit=1)[-1])
    if reason.startswith(_PREAMBLES):
        reason = reason.partition("\n\n")[2] or reason
    frames = frames_in(told)
    if found := _AT.search(told):
        places = [(frame.file, frame.line) for frame in frames]
        if (place := (found[1], int(found[2]))) not in places:
            frames.append(Frame(*place, "", ""))
        elif places[-1] != place:
            frames = frames[: places.index(place) + 1]
    if frames and not is_users(frames[-1]):
        reason = f"{reason.strip()}\n\nIt is in torch's own code, at {place_of(frames[-1])}."
    if found := _KIND.match(reason := reason.strip()):
        reason = public(found[0]) + reason[found.end() :]
    return Finding("graph break", reason, frames)


def without_debugging(reason: str) -> str:
    """A message of Dynamo's, up to the part that is for its own developers."""
    return _AFTER_REASON.split(reason)[0]
