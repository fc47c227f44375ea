"""Splits a query into terms, and says what is wrong with a malformed one.

`docs/search.md` describes the language. `js/state/query.ts` has the same grammar.
"""

from __future__ import annotations

import json
import re
from typing import NamedTuple

from ..model.errors import FxvizError

_FILTERS = ("op", "module", "in", "dtype", "shape", "kind", "is", "has", "value", "rewrite")
_QUOTED = r'"(?:\\.|[^"\\])*"'
_SLASHED = r"/(?:\\.|[^/\\])+/"
# A name does not end in a dot, and a sign after a space needs a number or a space after it. So
# `f.<locals>` and `function <lambda>` are text.
_COMPARISON = (
    rf'({_QUOTED}|[^\s"<>=!:/(]*[^\s"<>=!:/(.-])(?:\s+(?=[<>=!]+(?:[\s\d.-]|$)))?'
    rf"(<=|>=|!=|==?|<|>)\s*({_QUOTED}|\S*)"
)
_OTHER = (
    r"shape:\w*\[[^\]]*\]|shape:\(.*?\)(?=\s|$)"
    rf"|(?:\w+:)?(?:{_SLASHED}(?=\s|$)|{_QUOTED}(?::\d+)?)|\S+"
)
_TERM = re.compile(rf"(-?)(?:{_COMPARISON}|({_OTHER}))")
_LINE = re.compile(r'(".*"|.+\.\w+|.*[<\[/\\].*):([0-9]+)|(.+\.py)')
_NUMBER = re.compile(r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf))([kMGT]?)", re.ASCII)


class Term(NamedTuple):
    """One condition of a query."""

    negated: bool
    # The word before a colon, "file", a comparison's sign, or "" for plain text.
    filter: str
    # What follows the colon or the sign, with its quotes or slashes. For a file, the line or "".
    pattern: str
    # The overlay that is compared, or the file.
    subject: str = ""


def parse(query: str) -> list[Term]:
    return [_term(match) for match in _TERM.finditer(query)]


def _term(match: re.Match[str]) -> Term:
    minus, subject, sign, value, text = match.groups()
    negated = bool(minus)
    if sign:
        return Term(negated, sign, _checked(value, match[0]), unquoted(subject))
    if text == "-":
        raise FxvizError("Nothing follows “-”. Put a term right after it, as in -is:assert.")
    prefix = re.match(r"([a-z]+):(?!:)", text)
    filter, pattern = (prefix[1], text[prefix.end() :]) if prefix else ("", text)
    if filter not in _FILTERS and (line := _LINE.fullmatch(text)):
        return Term(negated, "file", line[2] or "", unquoted(line[1] or line[3]))
    if filter and filter not in _FILTERS:
        raise FxvizError(f"There is no filter “{filter}:”. Use one of {':, '.join(_FILTERS)}:")
    if re.fullmatch(r"[<>]=?[\d.]*", text):
        raise FxvizError(
            f"“{text}” compares nothing. Put an overlay's name first, as in flops>1e6."
        )
    return Term(negated, filter, _checked(pattern, match[0]))


def _checked(pattern: str, term: str) -> str:
    if not pattern:
        raise FxvizError(f"Nothing follows “{term.strip()}”. Add what to look for.")
    if pattern[0] in '"/' and not pattern[1:].endswith(pattern[0]):
        raise FxvizError(f"“{term}” is not closed. End it with {pattern[0]}")
    return pattern


def is_quoted(pattern: str) -> bool:
    return len(pattern) > 1 and pattern[0] == pattern[-1] == '"'


def unquoted(pattern: str) -> str:
    """Strip a pattern's quotes, and read its escapes as JSON does, or else literally."""
    if not is_quoted(pattern):
        return pattern
    try:
        return str(json.loads(pattern))
    except ValueError:
        return re.sub(r"\\(.)", r"\1", pattern[1:-1])


def number_of(term: Term) -> float:
    """Read the number in a comparison. It may end in k, M, G or T, as the viewer prints it."""
    number = _NUMBER.fullmatch(term.pattern)
    if not number:
        raise FxvizError(
            f"“{term.pattern}” is not a number. Compare {term.subject} with one such as 0.5, 1e6 "
            "or 2M."
        )
    return float(number[1]) * 1000.0 ** " kMGT".index(number[2] or " ")
