"""A copy of a Document without source lines, file paths or stack traces."""

from __future__ import annotations

import re
from typing import TypeVar

from msgspec.structs import replace

from ..schema.contents import Contents
from ..schema.copies import copy_contents
from ..schema.outline import Account, Event, Guard, Section
from ..schema.parts import Block, Code
from ..schema.passes import MadeBy

# From the first of these on, a message is a stack trace, or quotes the user's code.
_TRACE = re.compile(
    r'(\s*File ["\']|\s+# |\s*Traceback |\s*(from user code|User code)|\n).*', re.DOTALL
)
# A folder's name may hold spaces, so words belong to a path if a separator or a suffix follows.
_WORD = r"""[^\s/\\'":,]+"""
_FOLDER = rf"[/\\]+{_WORD}(?: +{_WORD}){{0,8}}(?=[/\\])"
_FILE = rf"[/\\]+(?:{_WORD}(?: +{_WORD}){{0,8}}?\.[A-Za-z]\w{{0,7}}\b|[^\s/\\'\":,()]*)"
_PATH = re.compile(
    rf"(?<![\w)\]])(?:[A-Za-z]:|~|\.\.?)?(?:{_FOLDER})+{_FILE}(?::\d+)?"
    r"""|(?<![^\s'"(])[^\s'"(]+\.py\b(?::\d+)?"""
)
# A value that is nothing but a path may end in any words.
_ONLY_PATH = re.compile(r"""(['"]?)(?:[A-Za-z]:|~|\.\.?)?[/\\][^'"\n]*[/\\][^'"\n]*\1""")
_SOURCE_KEYS = re.compile("stack_?trace|traceback|source_code|filename")

_Told = TypeVar("_Told", Section, Account)


def _clean(text: str) -> str:
    text = _TRACE.sub("", text.strip())
    return "<path>" if _ONLY_PATH.fullmatch(text) else _PATH.sub("<path>", text)


def _keeps(block: Block) -> bool:
    """Generated kernels and unparsed graphs quote the user's lines in their comments."""
    return not isinstance(block, Code) or block.title == "Equation"


def _without_places(made_by: MadeBy) -> MadeBy:
    return replace(
        made_by,
        where="",
        idle_before=tuple(replace(each, where="") for each in made_by.idle_before),
        idle_after=tuple(replace(each, where="") for each in made_by.idle_after),
        error=_clean(made_by.error),
    )


def _plain_guard(guard: Guard) -> Guard:
    texts = {name: _clean(getattr(guard, name)) for name in ("text", "subject", "old", "new")}
    return Guard(guard.against, graph=guard.graph, **texts)


def _unplaced(told: _Told) -> _Told:
    events = [
        Event(e.kind, _clean(e.text), graph=e.graph, guards=tuple(map(_plain_guard, e.guards)))
        for e in told.events
    ]
    return replace(told, where="", events=events)


def _plain_account(account: Account) -> Account:
    caches = [replace(each, reason=_clean(each.reason)) for each in account.caches]
    return replace(_unplaced(account), caches=caches)


def without_source(contents: Contents) -> Contents:
    for change in contents.changes:
        _ = change.links  # Links are inferred from source lines too, so they are made first.
    result = copy_contents(contents)
    for graph in result.graphs:
        graph.lines = {}
        graph.ruling = graph.ruling and replace(graph.ruling, text=_clean(graph.ruling.text))
        graph.made_by = graph.made_by and _without_places(graph.made_by)
        graph.summary = {title: block for title, block in graph.summary.items() if _keeps(block)}
        for node in graph.walk():
            node.source = []
            node.meta = {k: _clean(v) for k, v in node.meta.items() if not _SOURCE_KEYS.search(k)}
            node.reason = node.reason and "\n".join(map(_clean, node.reason.splitlines()))
            node.notes = tuple(replace(note, text=_clean(note.text)) for note in node.notes)
            node.blocks = tuple(filter(_keeps, node.blocks))
            if any(isinstance(value, str) and _PATH.search(value) for value in node.args.values()):
                node.args = {
                    k: _clean(v) if isinstance(v, str) else v for k, v in node.args.items()
                }
                node.look = replace(node.look, caption="")
    result.warnings = list(map(_clean, contents.warnings))
    result.outline = [
        replace(_unplaced(s), accounts=s.accounts and list(map(_plain_account, s.accounts)))
        for s in contents.outline
    ]
    return result
