"""What happened to a compile, in words: graph breaks, recompiles, failures and cache hits."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from ...schema.errors import shortened
from ...schema.outline import Event
from .compiles import Compile
from .records import items, number, place, printable, text

_LONGEST = 2000
_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in .*\n {4,}(\S.*)', re.MULTILINE)
_BREAK_AT = re.compile(r"Graph break.* in user code at (.+:\d+)")
_REASON = re.compile(r"^(?:Graph Break )?Reason: ", re.MULTILINE)
_AFTER_REASON = re.compile(
    r"\n\s*(?:User code traceback:|Developer debug context:|from user code:)"
)
_GUARD_AT = re.compile(r"# (.+?)  # (\S+:\d+) in ")
_TRACEBACK = "Traceback (most recent call last):"


def read(kind: str, payload: str) -> Event:
    payload = printable(payload)
    if kind == "dynamo_graph_break_reason":
        return _graph_break(payload)
    return _recompile(payload) if kind == "recompile_reasons" else _failure(payload)


def _graph_break(payload: str) -> Event:
    # What follows is Dynamo's own stack.
    told = payload.partition(_TRACEBACK)[0] or payload
    reason = _AFTER_REASON.split(_REASON.split(told, maxsplit=1)[-1])[0]
    if reason.startswith("Encountered graph break"):
        reason = reason.partition("\n\n")[2] or reason
    frames = [(f"{file}:{line}", code) for file, line, code in _FRAME.findall(told)]
    found = _BREAK_AT.search(told)
    where = found[1] if found else frames[-1][0] if frames else ""
    return Event("graph break", _short(reason), where, dict(frames).get(where, ""))


def _recompile(payload: str) -> Event:
    # One reason is logged as it is, and several as a JSON list.
    with suppress(ValueError, RecursionError):
        reasons = json.loads(payload)
        payload = printable("\n".join(map(str, reasons if type(reasons) is list else [reasons])))
    reason = _short(payload)
    if found := _GUARD_AT.search(reason):
        return Event("recompile", reason, found[2], found[1])
    frames = _FRAME.findall(reason)
    if frames:
        return Event("recompile", reason, ":".join(frames[-1][:2]), frames[-1][2])
    return Event("recompile", reason)


def _failure(payload: str) -> Event:
    error, _, user = payload.rpartition(_TRACEBACK)[2].partition("\nfrom user code:")
    message = re.search(r"^\S", error, re.MULTILINE)
    reason = _short(error[message.start() :] if message else error)
    if frames := _FRAME.findall(user):
        return Event("failure", reason, ":".join(frames[-1][:2]), frames[-1][2])
    return Event("failure", reason)


def add_metrics(compile: Compile, metrics: Any) -> None:
    """Fills in what no other record told. In an old log, that is all that there is."""
    # An old log's stack ends in Dynamo, not in the compiled function.
    if text(metrics, "co_name") and (not compile.title or "_dynamo/convert_frame" in compile.where):
        compile.title = text(metrics, "co_name")
        compile.where = place(text(metrics, "co_filename"), number(metrics, "co_firstlineno"))
    first = compile
    while first.earlier:
        first = first.earlier
    if (reason := text(metrics, "recompile_reason")) and not _has(first, "recompile"):
        first.events.insert(0, _recompile(reason))
    if not _has(first, "graph break") and not _has(first, "note"):
        # Dynamo also restarts for reasons that are not graph breaks.
        reasons = [printable(r) for r in items(metrics, "restart_reasons") if isinstance(r, str)]
        first.events += [Event("note", _short(f"Dynamo restarted: {r}")) for r in reasons]
    if (error := text(metrics, "fail_type")) and not _has(compile, "failure"):
        file = text(metrics, "fail_user_frame_filename")
        where = place(file, number(metrics, "fail_user_frame_lineno"))
        reason = _short(f"{error}: {text(metrics, 'fail_reason')}")
        compile.events.append(Event("failure", reason, where))


def cache_hits(compile: Compile) -> list[Event]:
    if not compile.hits:
        return []
    if "aotautograd_cache_hit" in compile.hits:
        cache, stages = "AOTAutograd", {"pre_grad": "pre-grad", "aot_": "AOTAutograd"}
    else:
        cache, stages = "Inductor", {}
    stages["post_grad"] = "post-grad"
    kinds = " ".join(graph.kind for graph in compile.graphs)
    hidden = [name for part, name in stages.items() if part not in kinds]
    if hidden:
        effect = f"hides the {' and '.join(hidden)} graphs"
    else:
        effect = "hides the post-grad graphs that the cache kept no copy of"
    advice = "Set TORCHINDUCTOR_FORCE_DISABLE_CACHES=1 to see every stage."
    return [Event("cache hit", f"A hit in {cache}'s cache {effect}. {advice}")]


def _has(compile: Compile, kind: str) -> bool:
    return any(event.kind == kind for event in compile.events)


def _short(reason: str) -> str:
    reason = reason.strip()
    return shortened(reason, _LONGEST)
