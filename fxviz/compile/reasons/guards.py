"""Reads which guard failed for a recompile, and why a symbolic size became a fixed number.

torch logs one reason for each earlier compile of the function. A tensor's says both values. Any
other is just the old condition, such as `k == 2`. The new value is then in the later records of
the recompile: in the symbol that is made for `k`, or in the new guard on it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ...model.errors import shortened
from ...model.frames import innermost_frame, place_of
from ...model.outline import Guard
from ...model.parts import Frame
from ...model.privacy import joined, public
from ..compiles import CompileAttempt, FailedGuard, LiveContext, NodeEvent, Record
from ..locations import frames_in, traced_in, whole_path
from ..records import items, printable, text

_LONGEST = 300
_AGAINST = re.compile(r"(!?[\d/-]+): ")
_COMMENT = re.compile(r"\s{2,}# ")
_COMMENTED_LINE = re.compile(r"(.*)  # (.+?):(\d{1,9}) in (\S+)")
_RANGE = re.compile(r"(-?\d{1,20}) <= .+ <= (-?\d{1,20})")
# Each bound's place ends in a remark in brackets, and may be nothing more.
_BOTH_BOUNDS = re.compile(r"((?:.*?:\d+ in \S+ )?\(.*?\)) and (.*)")
_LOCAL = re.compile(r"\bL\['(\w+)'\]")
_MEMBER = re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]")
_TENSOR = re.compile(
    r"tensor '(.+)' (.+?) mismatch(?: at index (\d+))?\. expected (.+?)(?:, actual (.+))?$"
)
_NOT_A_TENSOR = re.compile(r"expected type of '(.+)' to be a tensor type.* found <class '(.+)'>")
_PARTS = {"size": ".size()", "stride": ".stride()", "rank": ".ndim", "dtype": ".dtype"}
STATE = "GLOBAL_STATE changed: "
_TYPE = re.compile(r"___check_type_id\((.+), \d+\), type=<class '(.+)'>")
_OBJECT = re.compile(r"___check_obj_id\((.+), (\d+)\)(?:, type=<(?:class ')?(.+?)'?>)?")
_EQUALS = re.compile(r"(.+?) (?:==|is) (.+)")
SIZE = re.compile(r"""[A-Za-z_][\w.\[\]'"]*\.(?:size|stride)\(\)\[\d+\]""")
_BOUNDS = re.compile(r"(?:-?\d+ <=? )?([A-Za-z_][\w.\[\]']*)(?: (?:<=?|!=) -?\d+)?")
# A lambda guard relates two values, and so gives neither.
_NEW_GUARD = re.compile(r"^[ |+-]*(?!LAMBDA)[A-Z_]+: (.+)", re.MULTILINE)
_NEW_TENSOR = re.compile(r"check_tensor\((.+?), \w+, Disp.* size=\[(.*?)\], stride=\[(.*?)\]")
_SAME_SIZE = re.compile(r"LAMBDA_GUARD: (\S+\.size\(\)\[\d+\]) == (\S+\.size\(\)\[\d+\])  #")
_MOST_GUARD_TEXT = 2000


def read_recompile(payload: str, find: Callable[[str], CompileAttempt | None]) -> NodeEvent:
    """Read the failed guards of a recompile. `find` looks up an earlier compile by its id."""
    reasons = [payload]
    # One reason is logged as it is, and several as a JSON list.
    with suppress(ValueError, RecursionError):
        listed = json.loads(payload)
        reasons = [printable(str(each)) for each in (listed if type(listed) is list else [listed])]
    event = NodeEvent("recompile", public("torch did not find which guard failed."))
    for index, reason in enumerate(filter(str.strip, reasons)):
        guard, stacks = _guard(reason)
        event.guards.append(FailedGuard(guard, find(guard.against), index, stacks))
        if SIZE.fullmatch(guard.subject) and guard.new:
            event.values[guard.subject] = guard.new
    _fill(event)
    return event


def _guard(reason: str) -> tuple[Guard, list[list[Frame]]]:
    against = _AGAINST.match(reason)
    line = reason[against.end() if against else 0 :].strip().partition("\n")[0]
    text = plain(line)
    comment = "".join(_COMMENT.split(line[:_MOST_GUARD_TEXT], maxsplit=1)[1:])
    if _RANGE.fullmatch(text) and (both := _BOTH_BOUNDS.fullmatch(comment)):
        stacks = [_commented(place) for place in both.groups()]
    else:
        stacks = [frames_in(reason) or _commented(comment)]
    subject, old, new = (shortened(part, _LONGEST) for part in read_condition(text))
    return Guard(against[1] if against else "", text, "", subject, old, new), stacks


def _commented(comment: str) -> list[Frame]:
    found = _COMMENTED_LINE.match(comment)
    return [Frame(found[2], int(found[3]), found[4], found[1])] if found else []


def locate(event: NodeEvent, files: Collection[str], own_file: str) -> None:
    """Give each guard its line, and give the event its text and the line of its first guard."""
    for failed in reversed(event.guards):
        frames = [replace(f, file=whole_path(f.file, files, own_file)) for f in _stack(failed)]
        event.frames = frames or ([failed.first_use] if failed.first_use else [])
        event.source = failed.guard.subject
        frame = innermost_frame(event.frames)
        failed.guard = replace(
            failed.guard, where=place_of(frame), code=frame.code if frame else ""
        )
    lines = (
        public(f.guard.against and f"{f.guard.against}: ") + f.guard.text for f in event.guards
    )
    event.set_text(joined("\n", lines) or event.text)


def _stack(failed: FailedGuard) -> list[Frame]:
    """Choose the stack to blame. Only the new value says which end of a range failed."""
    bounds = _RANGE.fullmatch(failed.guard.text)
    if not bounds or len(failed.stacks) == 1:
        return failed.stacks[0]
    if not re.fullmatch(r"-?\d{1,20}", failed.guard.new):
        return []
    return failed.stacks[int(failed.guard.new) > int(bounds[2])]


def plain(guard: str) -> str:
    """Strip a guard's comment, and shorten `L['x']` to `x`."""
    return _LOCAL.sub(r"\1", _COMMENT.split(guard[:_MOST_GUARD_TEXT], maxsplit=1)[0]).strip()


def read_condition(text: str) -> tuple[str, str, str]:
    """Return a guard's subject, old value and new value, with "" for what the guard omits."""
    if found := _TENSOR.match(text):
        name, part, index, old, new = found.groups("")
        if part == "requires_grad":
            was = old.endswith("1")
            return f"{name}.requires_grad", str(was), str(not was)
        subject = name + _PARTS[part] if part in _PARTS else f"the {part} of {name}"
        return subject + (f"[{index}]" if index else ""), old, new
    if found := _NOT_A_TENSOR.match(text):
        return f"type({found[1]})", "Tensor", found[2]
    if text.startswith(STATE):
        return ", ".join(text.removeprefix(STATE).split()), "", ""
    if found := _TYPE.match(text):
        return f"type({found[1]})", found[2], ""
    if found := _OBJECT.match(text):
        return found[1], f"the {found[3] or 'object'} at {int(found[2][:20]):#x}", ""
    sizes = list(dict.fromkeys(SIZE.findall(text)))
    equal = _EQUALS.fullmatch(text)
    if equal and (not sizes or (sizes == [equal[1]] and equal[2].isdigit())):
        return equal[1], equal[2], ""
    if sizes:
        return ", ".join(sizes), text, ""
    bounded = _BOUNDS.fullmatch(text)
    return (bounded[1], text, "") if bounded and bounded[1] != text else ("", "", "")


def as_written(subject: str) -> str:
    """Shorten `self._modules['head']._parameters['bias']` to `self.head.bias`."""
    return _MEMBER.sub(lambda name: f"[{name[1]}]" if name[1].isdigit() else f".{name[1]}", subject)


def lacks_values(event: NodeEvent) -> bool:
    return any(each.guard.subject and not each.guard.new for each in event.guards)


def learn_symbol(event: NodeEvent, source: str, value: str) -> None:
    event.values[plain(source)] = value
    _fill(event)


def learn_guards(event: NodeEvent, tree: str) -> None:
    """Fill in the failed guards' new values from `tree`, the text of the recompile's own guards."""
    known = event.values
    state: Any = None
    # Most guards of a large model are about something else, and need not be parsed.
    names = {_last_name(each.guard.subject) for each in event.guards if not each.guard.new}
    for line in _NEW_GUARD.findall(tree):
        if line.startswith("___check_global_state"):
            with suppress(ValueError, RecursionError):
                state = json.loads(line.partition(" against ")[2])
        elif not any(name in line for name in names):
            continue
        elif found := _NEW_TENSOR.match(text := plain(line)):
            known.setdefault(f"type({found[1]})", "Tensor")
            for part, numbers in (("size", found[2]), ("stride", found[3])):
                for index, number in enumerate(numbers.split(", ")):
                    if number.isdigit():
                        known.setdefault(f"{found[1]}.{part}()[{index}]", number)
        else:
            subject, value, _ = read_condition(text)
            if value != text:
                known.setdefault(subject, value)
    # Sizes that are equal share one symbol, which is logged for the first of them alone.
    for later, first in _SAME_SIZE.findall(tree):
        if plain(first) in known:
            known.setdefault(plain(later), known[plain(first)])
    _fill(event)
    for failed in event.guards:
        if failed.guard.text.startswith(STATE):
            failed.guard = _with_state(failed.guard, state)


def _last_name(subject: str) -> str:
    words = re.findall(r"[A-Za-z_]\w*", subject)
    return next((word for word in reversed(words) if word not in ("size", "stride", "type")), "")


def _fill(event: NodeEvent) -> None:
    known = event.values
    for failed in event.guards:
        guard = failed.guard
        if guard.new or not guard.subject:
            continue
        subject = guard.subject
        parts = subject.split(", ") if SIZE.match(subject) else [subject]
        new = ", ".join(known[part] for part in parts) if known.keys() >= set(parts) else ""
        if not new and known.get(f"type({subject})") == "Tensor":
            new = "a Tensor"
        # Equal values tell nothing: two classes may share a name, and two objects an address.
        if new and new != guard.old:
            failed.guard = replace(guard, new=new)


def _with_state(guard: Guard, state: Any) -> Guard:
    """Fill in a global-state guard's values.

    A flag that changed was the opposite of its new value.
    """
    state = state if isinstance(state, dict) else {}
    with suppress(LookupError, TypeError):
        enabled = state["autocast_state"]["enabled"]
        state |= {"autocast(cpu)_enabled": enabled[0], "autocast(cuda)_enabled": enabled[1]}
    now = [state.get(name) for name in guard.subject.split(", ")]
    if all(type(value) is bool for value in now):
        old = ", ".join(str(not value) for value in now)
        return replace(guard, old=old, new=", ".join(map(str, now)))
    if guard.subject == "num_threads" and type(now[0]) is int:
        return replace(guard, new=str(now[0]))
    return guard


# An op is being run on fake tensors under one of these.
_RUNS_AN_OP = ("run_node", "__torch_dispatch__")


def read_specialisation(record: Record, context: LiveContext, is_compile: bool) -> NodeEvent:
    body = record.body
    stack = record.frames(items(body, "stack"))
    frames = record.frames(items(body, "user_stack")) or ([] if is_compile else traced_in(stack))
    sources = [printable(each) for each in items(body, "sources") if isinstance(each, str)]
    sources = [_LOCAL.sub(r"\1", source) for source in sources]
    symbol, value = text(body, "symbol"), text(body, "value")
    subject = f"{as_written(' and '.join(sources[:3]))} ({symbol})" if sources else symbol
    functions = [frame.function for frame in stack]
    start = next((i for i, name in enumerate(functions) if name in _RUNS_AN_OP), None)
    if phase := _later_phase(stack):
        cause = f"{phase} needed its value."
    elif start is not None:
        cause = "An op on this line needs that size."
    elif frames:
        cause = "Python code on this line tests it, or uses it as a plain number."
    else:
        cause = "torch did not log the line that needed it."
    message = subject + public(f" was fixed at {value}.\n{cause}")
    event = NodeEvent("specialisation", message, frames, source=(sources or [""])[0], value=value)
    if start is not None:
        event.inside = tuple(functions[start:])
        event.name = "" if phase else context.running()
    return event


def _later_phase(stack: list[Frame]) -> str:
    """Name the compiler that was running, or return "" if that was still Dynamo."""
    if not any(frame.function.endswith("call_user_compiler") for frame in stack):
        return ""
    for frame in reversed(stack):
        file = frame.file.replace("\\", "/")
        if "/_inductor/" in file:
            return "Inductor"
        if "/_functorch/" in file:
            return "AOTAutograd"
    return "The backend"
