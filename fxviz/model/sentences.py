"""Words a rewrite as a sentence with both sides whole, such as "a - b became a + (-b)".

`js/schema/sentences.ts` has the same rule. Each value that comes from outside the rewrite gets a
letter, which is the same on both sides. A long rewrite lists its ops instead.
"""

from __future__ import annotations

import re

from .arguments import format_argument, map_refs
from .graph import Graph, Link, Node, StageLinks
from .parts import OPS, Ref, Text

_SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "truediv": "/",
    "matmul": "@",
    "pow": "**",
}
_MOST_OPS = 8
_LONGEST_SIDE = 100


def sentence_of(change: StageLinks, link: Link) -> str:
    """Word a link, if it has ops on both sides and they read differently."""
    letters: dict[tuple[bool, str], str] = {}
    sides = [_Formula(change, link, is_later, letters) for is_later in (False, True)]
    if link.kind == "kept" or not all(side.ops for side in sides):
        return ""
    old, new = lists = [", ".join(node.look.label for node in side.ops) for side in sides]
    if all(len(side.ops) <= _MOST_OPS for side in sides):
        formulas = [side.text() for side in sides]
        is_short = all(len(text) <= _LONGEST_SIDE for text in formulas)
        old, new = formulas if is_short or old == new else lists
    return "" if old == new else f"{old} became {new}"


class _Formula:
    """One side of a rewrite."""

    def __init__(
        self, change: StageLinks, link: Link, is_later: bool, letters: dict[tuple[bool, str], str]
    ) -> None:
        self.is_later, self.letters = is_later, letters
        self.graph: Graph = change.after if is_later else change.before
        self.links = change.by_after if is_later else change.by_before
        nodes = [self.graph.by_id[id] for id in (link.after if is_later else link.before)]
        self.link = link
        self.ops = [node for node in nodes if node.look.form in OPS]
        self.inside = {n.id for n in nodes if n.look.form in OPS or n.look.form == "pick"}

    def text(self) -> str:
        def maker(ref: Ref) -> str:
            node = self.graph.by_id.get(id := self._source(ref.node))
            is_pick = node and id in self.inside and node.look.form == "pick"
            return node.refs[0][1].node if node and is_pick else id

        read = {maker(ref) for node in self.ops for _, ref in node.refs}
        return ", ".join(self._term(node.id, 0) for node in self.ops if node.id not in read)

    def _source(self, id: str) -> str:
        """Follow a value back through borders, and through lone ops that the other graph lacks."""
        for _ in range(64):
            node, link = self.graph.by_id.get(id), self.links.get(id)
            if node is None or link is None:
                break
            ref = node.outer or (node.refs[0][1] if len(node.refs) == 1 else None)
            caller = self.graph.by_id.get(ref.node) if ref and node.look.form == "pick" else None
            if ref and caller and caller.subgraphs:
                results = caller.subgraphs[0].results if len(caller.subgraphs) == 1 else []
                ref = dict(enumerate(results)).get(ref.output or 0)
            elif not node.outer and link.before and link.after:
                break
            if ref is None:
                break
            id = ref.node
        return id

    def _letter(self, id: str) -> str:
        link = self.links.get(id)
        if self.is_later and link and link is not self.link:
            known = [
                self.letters[False, old] for old in link.before if (False, old) in self.letters
            ]
            if len(known) == 1:
                return known[0]
        count = len(self.letters)
        letter = chr(ord("a") + count) if count < 26 else f"x{count}"
        return self.letters.setdefault((self.is_later, id), letter)

    def _term(self, id: str, depth: int, is_operand: bool = False) -> str:
        id = self._source(id) if depth else id
        if id not in self.inside or depth > 2 * _MOST_OPS:
            return self._letter(id)
        node: Node = self.graph.by_id[id]
        label = node.look.label
        if node.look.form == "pick":
            return f"{self._term(node.refs[0][1].node, depth + 1, True)}[{node.look.caption}]"
        args = {name: value for name, value in node.args.items() if value is not None}
        is_sign = (label in _SIGNS and len(args) == 2) or (label == "neg" and len(args) == 1)
        holders = {name for name, _ in node.refs}
        texts = []
        for name, value in args.items():
            terms = map_refs(value, lambda ref: Text(self._term(ref.node, depth + 1, is_sign)))
            is_bare = is_sign or name in holders or re.fullmatch(r"arg\d+", name)
            texts.append(("" if is_bare else f"{name}=") + format_argument(terms))
        if not is_sign:
            return f"{label}({', '.join(texts)})"
        text = f"-{texts[0]}" if label == "neg" else f" {_SIGNS[label]} ".join(texts)
        return f"({text})" if is_operand else text
