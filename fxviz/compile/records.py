"""Names the kinds of trace record that fxviz reads, and reads fields that may be malformed."""

from __future__ import annotations

from typing import Any

from ..readers.printed.listing import looks_like_graph

PROBE = 2000
"""How many characters of a payload are read to tell whether it is a graph."""

MAPS = "inductor_provenance_tracking_node_mappings"
CODE = frozenset({"inductor_output_code", "inductor_aot_wrapper_code", "inductor_aot_kernel_code"})
METRICS = frozenset({"compilation_metrics", "bwd_compilation_metrics"})
ERRORS = frozenset({"dynamo_error", "eager_compile_backwards_failure"})
HITS = frozenset({"fx_graph_cache_hit", "fx_graph_bundled_cache_hit", "aotautograd_cache_hit"})
MISSES = frozenset({"fx_graph_cache_miss", "aotautograd_cache_miss"})
CACHES = (
    HITS
    | MISSES
    | {
        f"{cache}_cache_{what}"
        for cache in ("fx_graph", "aotautograd")
        for what in ("bypass", "hash")
    }
)
SPECIALISATION = "symbolic_shape_specialization"
# What had been traced when an error was raised. Only a live compile has the last.
PARTIAL = frozenset({"make_fx_fail_partial", "fx_interpreter_error", "partial_graph"})
UNSOUND = frozenset(
    {"missing_fake_kernel", "mismatched_fake_kernel", "propagate_real_tensors_provenance"}
)
# These hold the values that a recompile was made for, and are read only during one.
VALUES = frozenset({"create_symbol", "dynamo_cpp_guards_str"})
# A plain export's records have a compile id from torch 2.16, and so no stack. These have their own.
WITH_STACK = frozenset({"create_symbol", "create_unbacked_symbol", "guard_added_fast"})
IDS = ("frame_id", "frame_compile_id", "attempt")
PLAIN_EXPORT = "_non_strict_export"
_MESSAGES = ERRORS | PARTIAL | {"dynamo_graph_break_reason", "recompile_reasons"}
# The kinds that `reasons/` reads.
REASONS = METRICS | CACHES | UNSOUND | VALUES | _MESSAGES | {SPECIALISATION}
PIECE = "optimize_ddp_split_child"

# These are graphs even when their text is damaged. Any other is known by its payload.
GRAPHS = frozenset(
    {"dynamo_output_graph", "compiled_autograd_graph", "exported_program"}
    | {f"aot_{stage}_graph" for stage in ("joint", "forward", "backward", "inference")}
    | {f"{when}_{stage}_grad_graph" for when in ("before", "after") for stage in ("pre", "post")}
    | {"inductor_post_grad_graph", "inductor_pre_grad_graph"}
)
WITH_PAYLOAD = (
    GRAPHS | CODE | _MESSAGES | (CACHES - HITS - MISSES) | {MAPS, "dynamo_cpp_guards_str"}
)
# Only the start of these payloads is read, for the key that is there.
KEYED = frozenset({"fx_graph_cache_hit", "fx_graph_cache_miss"})
WITHOUT_PAYLOAD = (REASONS - WITH_PAYLOAD) | WITH_STACK | {"str", "dynamo_start"}
# The last two hold programs with a graph's text in them.
NEVER_GRAPHS = frozenset({"chromium_event", "fx_graph_runnable", "dump_file"})
# Records under these keys go by the `name` in them.
NAMED = ("artifact", "graph_dump")

_KNOWN = WITH_PAYLOAD | WITHOUT_PAYLOAD | NEVER_GRAPHS | set(NAMED)


def identify(metadata: dict[str, Any]) -> tuple[str, Any]:
    """Return a record's kind, and the fields under its key."""
    keys = [key for key, value in metadata.items() if key in _KNOWN and value is not None]
    keys = keys or [key for key in metadata if key in _KNOWN]
    keys = keys or [key for key, value in metadata.items() if isinstance(value, dict)]
    if not keys:
        return "unknown", None
    key, body = keys[0], metadata[keys[0]]
    return (key in NAMED and text(body, "name")) or printable(key), body


def is_graph(kind: str, payload: str) -> bool:
    if kind in _KNOWN and kind not in NAMED:
        return kind in GRAPHS
    return looks_like_graph(payload[:PROBE])


def printable(value: str) -> str:
    """Replace lone surrogates, which JSON can hold but no output accepts."""
    return value if value.isascii() else value.encode(errors="replace").decode()


def text(fields: Any, key: str) -> str:
    value = fields.get(key) if isinstance(fields, dict) else None
    return printable(value) if isinstance(value, str) else ""


def number(fields: Any, key: str) -> int | None:
    value = fields.get(key) if isinstance(fields, dict) else None
    return value if type(value) is int else None


def items(fields: Any, key: str) -> list[Any]:
    value = fields.get(key) if isinstance(fields, dict) else None
    return list(value) if isinstance(value, list | tuple | set) else []
