"""Reads the records of a graph break, and of a compile or an export that failed."""

from __future__ import annotations

import re

from ...model.frames import is_users, place_of
from ...model.parts import Frame
from ...model.privacy import public
from ..compiles import NodeEvent, Record
from ..locations import frames_in, traced_in
from ..records import items, text

TRACEBACK = "Traceback (most recent call last):"
RUNS_EAGERLY = "Dynamo could not go on after the break, so this function runs eagerly."
_AT = re.compile(r"Graph break.* in user code at (.+):(\d{1,9})")
_REASON = re.compile(r"^(?:Graph Break )?Reason: ", re.MULTILINE)
_AFTER_REASON = re.compile(
    r"\n\s*(?:User code traceback:|Developer debug context:|from user code:|Set TORCHDYNAMO_VERB)"
)
# Dynamo names the kind of a break in fixed words, and then explains this one.
_KIND = re.compile(r".+\n(?=\s*Explanation: )")
_PREAMBLES = ("Encountered graph break", "Failed to handle graph break")


def read_break(payload: str) -> NodeEvent:
    # What follows is Dynamo's own stack.
    logged = payload.partition(TRACEBACK)[0] or payload
    reason = without_debugging(_REASON.split(logged, maxsplit=1)[-1])
    if reason.startswith(_PREAMBLES):
        reason = reason.partition("\n\n")[2] or reason
    frames = frames_in(logged)
    if found := _AT.search(logged):
        places = [(frame.file, frame.line) for frame in frames]
        if (place := (found[1], int(found[2]))) not in places:
            frames.append(Frame(*place, "", ""))
        elif places[-1] != place:
            frames = frames[: places.index(place) + 1]
    if frames and not is_users(frames[-1]):
        reason = f"{reason.strip()}\n\nIt is in torch's own code, at {place_of(frames[-1])}."
    if found := _KIND.match(reason := reason.strip()):
        reason = public(found[0]) + reason[found.end() :]
    return NodeEvent("graph break", reason, frames)


def without_debugging(reason: str) -> str:
    """Cut a Dynamo message before the part that is meant for torch's developers."""
    return _AFTER_REASON.split(reason)[0]


_UNINDENTED = re.compile(r"^\S", re.MULTILINE)
_USER_CODE = re.compile(r"\n(?:from user code:|Found from ?:|Original traceback:)")
_EXECUTING = re.compile(r"While executing %(\w+) ")
_LOWERING = re.compile(r"LoweringException: .*\n(?:.*\n){0,20}?\s*target: (\S+)")
_OPERANDS = re.compile(r"\n\s*args\[0\]: ")
# Dynamo's message has an op's own error last, after all its arguments.
_OPS_OWN = re.compile(r"""\): got (\w+)\((['"])(.+)\2\)$""", re.MULTILINE)
_CLASS_PATH = re.compile(r"^torch\.[\w.]+\.(?=\w+: )")
_CLASS = re.compile(r"\w*(?:Error|Exception|Failed|Unsupported): ")
_SECOND_BREAK = "another graph break occurred: ***"

# A tracer adds a node before it runs the op, so the one that raised has no annotation.
_UNFINISHED = re.compile(r" +\w+ = (?:torch\.ops\.)?([\w.]+)\(")


def without_message(listing: str) -> NodeEvent:
    """Make a failure from a logged partial graph, since torch does not log the error itself."""
    found = _UNFINISHED.match(listing.rstrip().rpartition("\n")[2])
    at = f" at {found[1]}" if found else ""
    return NodeEvent(
        "failure", public(f"Tracing failed{at}.\nThe log does not hold the error's message.")
    )


def read_error(payload: str) -> NodeEvent:
    """Make a failure from a traceback, or from an error's message alone."""
    stack, _, rest = payload.rpartition(TRACEBACK)
    start = _UNINDENTED.search(rest) if _ else None
    stack, message = (rest[: start.start()], rest[start.start() :]) if start else ("", rest)
    logged, *user = _USER_CODE.split(message, maxsplit=1)
    frames = frames_in("".join(user))
    if not frames:  # The error may be that of the user's own backend or pass.
        frames = list(filter(is_users, frames_in(stack)[-1:]))
    reason = _CLASS_PATH.sub("", without_debugging(_OPERANDS.split(logged)[0]).strip())
    if found := _OPS_OWN.search(reason):
        reason = f"{found[1]}: {found[3]}\n\n{reason}"
    reason = reason.replace(" raised:\n", " raised ", 1)
    if found := _CLASS.match(reason):
        reason = public(found[0]) + reason[found.end() :]
    event = NodeEvent("failure", reason, frames)
    if found := _EXECUTING.search(message):
        event.name = found[1]
    if found := _LOWERING.search(message):
        event.target = found[1]
    return event


def why_skipped(payload: str) -> str:
    """Explain why Dynamo could not resume after a graph break."""
    _, found, second = payload.rpartition(_SECOND_BREAK)
    obstacle = without_debugging(second).strip() if found else ""
    obstacle = obstacle.partition("Explanation: ")[2] or obstacle
    return public(RUNS_EAGERLY) + f"\n{obstacle}".rstrip()


def read_unsound(record: Record) -> NodeEvent:
    """Make a failure from an assumption that `draft_export` made in order to continue."""
    body = record.body
    stack = record.frames(items(body, "stack"))
    frames = record.frames(items(body, "user_stack")) or traced_in(stack)
    op, expression = text(body, "op"), text(body, "expr")
    if record.kind == "missing_fake_kernel":
        problem = public(
            f"{op} has no fake kernel.\nIts results' shapes were guessed from one real call."
        )
    elif record.kind == "mismatched_fake_kernel":
        problem = public(f"the fake kernel of {op} disagrees with the real one.\n")
        problem += text(body, "reason")
    else:
        problem = public("it takes `") + expression + public("` to be ") + text(body, "result")
        problem += public(
            ".\nThat depends on a tensor's values, and was read from the example inputs."
        )
    return NodeEvent(
        "failure", public("The export is unsound: ") + problem, frames, target=op, value=expression
    )
