"""What `fxviz diff` prints, for a terminal or for a pull request."""

from __future__ import annotations

import re
from collections.abc import Callable

from ..delegation.gate import Figures, LoweringDifference, Method, Moved
from ..model.privacy import printable

_ROWS: dict[str, tuple[str, str]] = {
    "partitions": ("partitions", "{:,}"),
    "delegated_share": ("ops delegated", "{:.1%}"),
    "fallbacks": ("fallbacks", "{:,}"),
    "unknown": ("ops of unknown fate", "{:,}"),
    "planned_bytes": ("planned memory", "{:,} B"),
}


def _rows(method: Method) -> list[tuple[str, str, str]]:
    def cell(side: Figures | None, field: str, form: str) -> str:
        value = getattr(side, field, None)
        return "absent" if side is None else "unknown" if value is None else form.format(value)

    sides = (method.old, method.new)
    return [
        (label, cell(method.old, field, form), cell(method.new, field, form))
        for field, (label, form) in _ROWS.items()
        if any(
            getattr(s, field, None) not in (None, 0 if field == "unknown" else None) for s in sides
        )
    ]


def _moves(method: Method, text: Callable[[str], str]) -> list[str]:
    def line(what: str, each: Moved) -> str:
        origin = f", from {text(each.origin)}" if each.origin != each.op else ""
        why = "".join(f" {text(reason)}" for reason in each.reasons)
        return f"{what}: {text(each.op)}{origin}, {each.old} -> {each.new}.{why}"

    new = [line("new fallback", each) for each in method.new_fallbacks]
    return new + [line("fixed", each) for each in method.fixed_fallbacks]


def as_text(found: LoweringDifference) -> str:
    lines = []
    for method in found.methods:
        if rows := _rows(method):
            lines += [f"{method.name}:", *(f"  {name}: {old} -> {new}" for name, old, new in rows)]
            lines += [f"  {line}" for line in _moves(method, str)]
    lines += [line for change in found.changes for line in change.split("\n")] or ["no change"]
    lines += [f"failed on: {', '.join(found.failed)}"] * bool(found.failed)
    return "\n".join(map(printable, lines))


def as_markdown(found: LoweringDifference) -> str:
    lines = [f"**Failed on: {', '.join(found.failed)}**", ""] if found.failed else []
    for method in found.methods:
        if rows := _rows(method):
            lines += [f"### {_code(method.name)}", "", "| | old | new |", "|---|--:|--:|"]
            lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
            lines += [*(f"- {line}" for line in _moves(method, _code)), ""]
    # An indented block is code, whatever it holds.
    changed = [f"    {printable(line)}" for change in found.changes for line in change.split("\n")]
    return "\n".join([*lines, *(["Changes:", "", *changed] if changed else ["No change."])])


def _code(text: str) -> str:
    """A file's text as a code span, so that it makes no link, mention or markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{printable(text)}{padding}{fence}"
