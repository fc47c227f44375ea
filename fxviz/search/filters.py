"""Turns each term of a query into a test of a node. `js/state/filters.ts` has the same rules."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple, get_args

from ..model.change import CHANGED, ops_among
from ..model.errors import FxvizError
from ..model.graph import Graph, Node, StageLinks
from ..model.parts import Overlay, Role, Scope, Status, Value, short_dtype
from .terms import Term, is_quoted, number_of, unquoted

Test = Callable[[Node], bool]
_Matcher = Callable[[str], bool]

_OTHER_WORDS = ("changed", "problem", "assert", "weight", "weighted", "unused", "float")
_WORDS = (*get_args(Status), *CHANGED, *get_args(Role), *_OTHER_WORDS)
# What code writes before an operator's name, and a target leaves out.
_NAMESPACE = re.compile(r'^("?)(?:torch\.ops|exir_ops\.edge)\.(?=\w)')
# Ops whose names are a part of other ops' names. `op:mm` never means `addmm`.
_WHOLE_NAMES = """mm bmm mv dot add sub mul div sum mean max min exp log sin cos tan abs sqrt relu
    elu cat t eq ne le lt ge gt"""
_INDEX = re.compile(r"(^|\.)\d+(\.|$)")
_SIGNS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}


class SearchedStage(NamedTuple):
    """The stage that is searched."""

    graph: Graph
    # Gives the change since the baseline, which may take time to work out. In a search for
    # removed nodes, `graph` is its `before`.
    since: Callable[[], StageLinks | None]


def predicate(term: Term, subject: SearchedStage) -> Test:
    """Make a term's test. Text that matches nothing is tried again as a regular expression."""
    if term.filter not in ("", "op", "module", "kind", "value", "rewrite"):
        return _exact_test(term, subject)
    if term.filter in ("", "op"):
        term = term._replace(pattern=_NAMESPACE.sub(r"\1", term.pattern))
    test = _text_test(term, subject, _matcher(term.pattern))
    special = re.match(r'(?!["/]).*[\\^$*+?|\[(]', term.pattern)
    if not special or any(map(test, subject.graph.walk())):
        return test
    try:
        return _text_test(term, subject, _matcher(f"/{term.pattern}/"))
    except FxvizError:
        return test


def _matcher(pattern: str) -> _Matcher:
    """Make a text matcher: exact in quotes, a regular expression in slashes, or a substring."""
    if is_quoted(pattern):
        return unquoted(pattern).__eq__
    if not pattern.startswith("/"):
        lower = pattern.lower()
        return lambda text: lower in text.lower()
    try:
        expression = re.compile(pattern[1:-1], re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise FxvizError(
            f"{pattern} is not a regular expression: {error}. Correct it, or use quotes."
        ) from None
    return lambda text: bool(expression.search(text))


def _text_test(term: Term, subject: SearchedStage, matches: _Matcher) -> Test:
    if term.filter == "op":
        return _op_test(subject.graph, term.pattern, matches)
    if term.filter == "module":
        return _module_test(subject.graph, term.pattern, matches)
    if term.filter == "kind":
        return lambda node: matches(node.look.family)
    if term.filter == "value":
        return _in_category(subject.graph, matches)
    if term.filter == "rewrite":
        return _rewrite_test(subject, matches)
    return lambda node: any(map(matches, (node.name, node.target, node.look.label, node.module)))


def _exact_test(term: Term, subject: SearchedStage) -> Test:
    text = unquoted(term.pattern)
    if term.filter == "file":
        end, line = _path(term.subject), text.lstrip("0")
        return lambda node: any(
            (not text or str(frame.line) == line) and _path(frame.file).endswith(end)
            for frame in node.source
        )
    if term.filter == "in":
        return lambda node: node.module == text
    if term.filter == "dtype":
        return lambda node: any(_has_dtype(v, text, is_quoted(term.pattern)) for v in node.outputs)
    if term.filter == "shape":
        return _shape_test(text)
    if term.filter == "is":
        return _word_test(text.lower(), subject)
    if term.filter == "has" and text == "status":
        return lambda node: node.status is not None
    if term.filter == "has":
        values = _overlay(subject.graph, text).values
        return lambda node: node.id in values
    return _comparison_test(term, subject.graph)


def _path(file: str) -> str:
    """Normalise a path to start with a slash, so that `endswith` compares whole names."""
    return "/" + file.replace("\\", "/").removeprefix("./").removeprefix("/")


def _overlay(graph: Graph, name: str) -> Overlay:
    """Look up an overlay by name. A built-in one that the graph lacks is returned empty."""
    built_in = [Overlay(name, {}) for name in ("flops", "bytes")]
    built_in += [Overlay(f"{each.name}_unknown", {}, combine="count") for each in built_in]
    known = {each.name: each for each in built_in} | graph.overlays
    if name not in known:
        raise FxvizError(f"There is no overlay “{name}”. Use one of {', '.join(known)}.")
    return known[name]


def _comparison_test(term: Term, graph: Graph) -> Test:
    overlay = _overlay(graph, term.subject)
    is_text = overlay.combine == "count"
    if is_text and term.filter[0] in "<>":
        raise FxvizError(
            f"The overlay “{overlay.name}” holds text, which has no order. Use = or !=."
        )
    wanted, holds = unquoted(term.pattern) if is_text else number_of(term), _SIGNS[term.filter]
    return lambda node: node.id in overlay.values and holds(overlay.values[node.id], wanted)


def _in_category(graph: Graph, matches: _Matcher) -> Test:
    """Test whether a node has a matching value in any overlay of categories."""
    overlays = (overlay for overlay in graph.overlays.values() if overlay.combine == "count")
    return _one_of(id for o in overlays for id, value in o.values.items() if matches(str(value)))


def _one_of(ids: Iterable[str]) -> Test:
    found = set(ids)
    return lambda node: node.id in found


def _op_test(graph: Graph, pattern: str, matches: _Matcher) -> Test:
    """Test an op's whole name, or a part of the name if no op has that whole name."""
    lower = pattern.lower()

    def is_named(node: Node) -> bool:
        if is_quoted(pattern):
            return matches(node.look.label)
        dotted = "." in lower and node.op != "call_module"
        return node.look.label.lower() == lower or (
            dotted and f".{lower}." in f".{node.target.lower()}."
        )

    calls = [node for node in graph.walk() if node.look.form not in ("input", "weight", "body")]
    found = list(filter(is_named, calls))
    if not found and lower.removeprefix("aten.") not in _WHOLE_NAMES.split():
        found = [node for node in calls if matches(node.target) or matches(node.look.label)]
    test = _one_of(node.id for node in found)
    return lambda node: node.op == pattern or test(node)


def _path_matcher(graph: Graph, pattern: str, matches: _Matcher) -> _Matcher:
    """Match module paths so that a number is whole: `layers.1` does not find `layers.10`.

    A path with an index means the module of exactly that path. Only where there is none does it
    mean the end of a path, and after that a part of one.
    """
    if not re.fullmatch(r"[\w.]+", pattern, re.ASCII):
        return matches
    text = re.escape(pattern)
    start, end = (r"(^|\.)" * pattern[0].isdigit(), r"(\.|$)" * pattern[-1].isdigit())
    forms = [rf"^{text}(\.|$)", rf"\.{text}(\.|$)"] if _INDEX.search(pattern) else []
    paths = {node.module for node in graph.walk()}
    whole = (_matcher(f"/{form}/") for form in forms)
    return next((m for m in whole if any(map(m, paths))), _matcher(f"/{start}{text}{end}/"))


def _module_test(graph: Graph, pattern: str, matches: _Matcher) -> Test:
    """Test a node's module paths and classes. A number is only an index: `2` misses `Conv2d`."""
    is_named = _path_matcher(graph, pattern, matches)

    @cache
    def inside(scope: Scope | None) -> bool:
        if scope is None:
            return False
        kind = (scope.type or "").rpartition(".")[2]
        typed = bool(scope.path) and not pattern.isdigit() and matches(kind)
        return is_named(scope.path) or typed or inside(scope.parent)

    return lambda node: inside(node.scope)


def _rewrite_test(subject: SearchedStage, matches: _Matcher) -> Test:
    """Select one node of each matching rewrite, so that the matches count the rewrites."""
    graph, change = subject.graph, subject.since()
    if change is None:
        return _one_of(())
    links = (k for k in change.links if (text := change.describe(k)) and matches(text))
    sides = (link.after if graph is change.after else link.before for link in links)
    return _one_of(ops_among(graph, ids)[-1].id for ids in sides if ids)


def _has_dtype(value: Value, text: str, whole: bool) -> bool:
    dtype = value.dtype
    if not dtype:
        return False
    return short_dtype(dtype) == text or (dtype == text if whole else dtype.startswith(text))


def _packed(size: int | str) -> str:
    return "".join(str(size).split())


def _shape_test(pattern: str) -> Test:
    """Test a whole shape, such as `2x12x64` or `[2, *, 64]`, or a single size, such as `64`."""
    text = _packed("[]" if pattern == "scalar" else pattern)
    bracketed = re.fullmatch(r"(\w*)\[(.*)\]|\((.*)\)", text)
    if not bracketed and re.search(r"[\[\]]|^\([^)]*$", text):
        raise FxvizError(f"The shape “{pattern}” is not closed. Write one such as [1, 16, 128].")
    dtype, inner = (bracketed[1], bracketed[2] or bracketed[3] or "") if bracketed else ("", text)
    # A symbolic size may be a call, such as Max(1,s0), which is not split.
    sizes = [size for size in re.split(r"(?:[×,]|(?<!Ma)x)(?![^(]*\))", inner) if size]

    @cache
    def fits(value: Value) -> bool:
        if value.shape is None or (dtype and not _has_dtype(value, dtype, True)):
            return False
        shape = [_packed(size) for size in value.shape]
        if sizes == [text] and text != "*":
            return sizes[0] in shape
        pairs = zip(shape, sizes, strict=False)
        return len(shape) == len(sizes) and all(wanted in ("*", size) for size, wanted in pairs)

    return lambda node: any(map(fits, node.outputs))


def _word_test(word: str, subject: SearchedStage) -> Test:
    """Make the test for `is:word`, where the word is built in or is a category of an overlay."""
    in_category = _in_category(subject.graph, lambda text: text.lower() == word)
    if word not in _WORDS and not any(map(in_category, subject.graph.walk())):
        raise FxvizError(
            f"There is no “is:{word}”. Use a category of an overlay, or one of {', '.join(_WORDS)}."
        )
    test = _built_in_test(word, subject)
    return lambda node: test(node) or in_category(node)


def _built_in_test(word: str, subject: SearchedStage) -> Test:
    if word in ("changed", *CHANGED) and (change := subject.since()):
        links = change.by_after if subject.graph is change.after else change.by_before
        kinds = CHANGED if word == "changed" else (word,)
        return _one_of(id for id, link in links.items() if link.kind in kinds)
    if word == "problem":
        return lambda node: any(note.severity != "info" for note in node.notes)
    if word == "weight":
        return lambda node: node.look.form == "weight"
    if word == "weighted":
        return lambda node: bool(node.look.weights)
    if word == "unused":
        return lambda node: node.role == "parameter" and not node.users
    if word == "assert":
        return _assert_test(subject.graph)
    return lambda node: word in (node.status, node.role)


def _assert_test(graph: Graph) -> Test:
    """Select assertions, and the size arithmetic that only assertions read."""
    found: set[str] = set()
    for node in reversed(graph.by_id.values()):
        is_size = node.outputs and node.outputs[0].shape is None and not node.subgraphs
        users = node.users if node.look.form == "op" and is_size else ()
        if node.look.form == "check" or (users and found.issuperset(users)):
            found.add(node.id)
    return _one_of(found)
