"""Reads where a compile's time went, and what its caches answered."""

from __future__ import annotations

import json
import re
from typing import Any, Literal

from ....schema.errors import shortened
from ....schema.outline import Lookup
from ..records import printable

_OUTCOMES: dict[str, Literal["hit", "miss", "bypass"]] = {
    "hit": "hit",
    "miss": "miss",
    "bypass": "bypass",
}
_STATE = re.compile(r'"cache_state": "(\w+)"')
_REASON = re.compile(r'"cache_bypass_reason": ("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*")')
_LONGEST = 300


def read_lookup(kind: str, payload: str) -> Lookup | None:
    """Old releases name every such record `..._cache_hash`, and put the outcome inside."""
    state = _STATE.search(payload)
    outcome = _OUTCOMES.get(kind.rpartition("_")[2]) or (state and _OUTCOMES.get(state[1]))
    if not outcome:
        return None
    found = _REASON.search(payload)
    reason = printable(json.loads(found[1], strict=False)) if found else ""
    cache = "AOTAutograd" if kind.startswith("aotautograd") else "Inductor"
    return Lookup(cache, outcome, shortened(reason, _LONGEST))


def read_phases(metrics: Any, backend: str) -> dict[str, float]:
    """Each phase's own seconds, which add up to the whole.

    torch times phases that hold one another. Each is given here without those inside it.
    `backend` is the name for what the backend did outside Inductor.
    """

    def seconds(micro: str, whole: str = "") -> float:
        return _number(metrics, micro) / 1e6 or _number(metrics, whole)

    total = seconds("dynamo_cumulative_compile_time_us", "entire_frame_compile_time_s")
    in_backend = seconds("aot_autograd_cumulative_compile_time_us", "backend_compile_time_s")
    inductor = seconds("inductor_cumulative_compile_time_us", "inductor_compile_time_s")
    code = seconds("inductor_code_gen_cumulative_compile_time_us", "code_gen_time_s")
    pre, joint, post = (
        seconds(f"{name}_pass_time_us") for name in ("pre_grad", "joint_graph", "post_grad")
    )
    if post + code > inductor:  # Such figures are not nested as we take them to be.
        post = code = 0
    if pre + joint + inductor > in_backend:
        pre = joint = 0
    if inductor > in_backend:
        inductor = post = code = 0
    if in_backend > total:
        return {"Dynamo and the backend": total} if total else {}
    phases = {
        "Dynamo": total - in_backend,
        "Pre-grad passes": pre,
        backend: in_backend - pre - joint - inductor,
        "Joint passes": joint,
        "Post-grad passes": post,
        "Inductor": inductor - post - code,
        "Code generation": code,
    }
    return {name: round(value, 6) for name, value in phases.items() if value >= 1e-6}


def duration(metrics: Any) -> float:
    """The seconds of a backward compile, or of one that Dynamo had no part in."""
    start, end = _number(metrics, "start_time_us"), _number(metrics, "end_time_us")
    micro = _number(metrics, "duration_us") or (end - start if 0 < start < end else 0)
    return micro / 1e6 or _number(metrics, "inductor_compile_time_s")


def _number(fields: Any, key: str) -> float:
    value = fields.get(key) if isinstance(fields, dict) else None
    return float(value) if type(value) in (int, float) and 0 < value < 1e18 else 0.0  # type: ignore[arg-type,operator]
