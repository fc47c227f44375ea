"""Takes out of a change's links all that leaves the computation as it was.

Matching says which nodes became which. This step then decides what counts as a change. A call that
is only spelled in another way is kept, and a node that only carries or holds a value is wiring.
What cannot be shown to be the same stays a change.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

from ..model.graph import Link, Node
from ..model.parts import Ref
from ..ops.spelling import SpelledCall, op_name, paired_arguments
from .side import Side, is_call, is_lifted

# How many calls of one op in a rewrite are tried for each new call.
_MOST_TRIED = 8


def settle(before: Side, after: Side, links: list[Link]) -> list[Link]:
    """Return the same nodes' links, with respelled calls as kept and with borders as wiring."""
    if all(link.kind == "kept" for link in links):
        return links
    return _Settler(before, after, links).run()


def _node(side: Side, id: str) -> Node:
    return side.graph.by_id[id]


def _same_results(old: Node, new: Node) -> bool:
    """Compare dtypes, devices and fixed sizes, as far as both graphs give them."""
    if old.outputs and new.outputs and len(old.outputs) != len(new.outputs):
        return False
    for x, y in zip(old.outputs, new.outputs, strict=False):
        sizes = [[s if isinstance(s, int) else None for s in v.shape or ()] for v in (x, y)]
        if x.shape is not None and y.shape is not None and sizes[0] != sizes[1]:
            return False
        if any(a and b and a != b for a, b in ((x.dtype, y.dtype), (x.device, y.device))):
            return False
    return True


class _Settler:
    def __init__(self, before: Side, after: Side, links: list[Link]) -> None:
        self.before, self.after, self.links = before, after, links
        # Each node's link. A pair that is taken out of a rewrite gets one of its own.
        self.of_old = {id: link for link in links for id in link.before}
        self.of_new = {id: link for link in links for id in link.after}
        # The ids in the later graph of the pairs that were taken out.
        self.respelled: set[str] = set()

    def run(self) -> list[Link]:
        changed = [link for link in self.links if link.kind != "kept"]
        self._keep_respelled([link for link in changed if link.before and link.after])
        result = [self.of_new[id] for id in self.respelled]
        readers = {
            self.after.nodes[user].id
            for link in changed
            for id in link.after
            for user in self.after.users[self.after.graph.positions[id]]
        }
        for link in self.links:
            if link.kind != "kept":
                result += self._rest(link)
            elif len(link.after) == 1 and link.after[0] in readers and self._is_rewired(link):
                result.append(Link("modified", link.before, link.after, link.evidence))
            else:
                result.append(link)
        return result

    def _keep_respelled(self, links: list[Link]) -> None:
        """Pair the calls that are the same, in program order, so that inputs are paired first."""
        waiting: dict[tuple[int, str], dict[str, Node]] = defaultdict(dict)
        for link in links:
            for name in link.before:
                old = _node(self.before, name)
                waiting[id(link), self._key(old)][name] = old
        news = (name for link in links for name in link.after)
        for name in sorted(news, key=self.after.graph.positions.__getitem__):
            new, link = _node(self.after, name), self.of_new[name]
            olds = waiting[id(link), self._key(new)]
            tried = islice(olds.values(), _MOST_TRIED)
            if same := next((old for old in tried if self._is_respelled(old, new, link)), None):
                del olds[same.id]
                self.of_old[same.id] = self.of_new[name] = Link(
                    "kept", (same.id,), (name,), link.evidence
                )
                self.respelled.add(name)

    @staticmethod
    def _key(node: Node) -> str:
        return op_name(node) if is_call(node) else node.look.form

    def _is_respelled(self, old: Node, new: Node, link: Link) -> bool:
        if is_lifted(old) and is_lifted(new):
            value = self.before.scalar(old)
            is_equal = value is not None and value == self.after.scalar(new)
            return is_equal and _same_results(old, new)
        calls = {old.op, new.op} <= {"call_function", "call_method"}
        if not calls or old.subgraphs or new.subgraphs or not _same_results(old, new):
            return False
        pairs = paired_arguments(self._call(self.before, old), self._call(self.after, new))
        if pairs is None or not all(self._same_argument(x, y, link) for x, y in pairs):
            return False
        # A pass that makes a call again as it was has rewritten it, unless it only followed an
        # input's new spelling, as a `getitem` does.
        follows = len(link.after) > 1 and not self.respelled.isdisjoint(new.inputs)
        lifts = any(isinstance(x, Ref) != isinstance(y, Ref) for x, y in pairs)
        return old.target != new.target or lifts or follows or self._is_moved(old, new)

    def _is_moved(self, old: Node, new: Node) -> bool:
        """Return whether a call went into a partition or came out of one."""
        return (old.graph.kind == "partition") != (new.graph.kind == "partition")

    @staticmethod
    def _call(side: Side, node: Node) -> SpelledCall:
        call = side.calls[side.graph.positions[node.id]]
        positional = len(call.args) if call and call.args else len(node.args)
        return SpelledCall(node, call.defaults() if call else {}, positional)

    def _same_argument(self, x: Any, y: Any, within: Link) -> bool:
        if isinstance(x, Ref) and isinstance(y, Ref):
            return self._same_operand(x, y, within)
        if isinstance(y, Ref):
            return self._holds(self.after, y, x)
        if isinstance(x, Ref):
            return self._holds(self.before, x, y)
        return bool(x == y) or repr(x) == repr(y)

    @staticmethod
    def _holds(side: Side, ref: Ref, number: Any) -> bool:
        """Return whether a reference is to a lifted constant with this number in it."""
        node = side.graph.by_id.get(side.resolve(ref).node)
        if node is None or not isinstance(number, int | float):
            return False
        value = side.scalar(node)
        # An op on float32 tensors rounds its scalar in the same way.
        is_single = bool(node.outputs) and node.outputs[0].dtype == "float32"
        return bool(value == number or (is_single and value == ctypes.c_float(number).value))

    def _same_operand(self, x: Ref, y: Ref, within: Link) -> bool:
        x, y = _past_lone(self.before, x, self.of_old), _past_lone(self.after, y, self.of_new)
        old, new = self.of_old.get(x.node), self.of_new.get(y.node)
        if old is None or new is None or within in (old, new):
            return False
        if old is new:
            return old.kind != "kept" or None in (x.output, y.output) or x.output == y.output
        makers = _node(self.before, x.node), _node(self.after, y.node)
        if any(map(is_lifted, makers)):
            value = self.before.scalar(makers[0])
            return value is not None and value == self.after.scalar(makers[1])
        # An input that was itself removed or added is that node's change.
        is_weight = any(node.look.form == "weight" for node in makers)
        return not is_weight and (not old.after or not new.before)

    def _is_rewired(self, link: Link) -> bool:
        """Return whether a call's operands changed places, or one is now another kept node."""
        b = self.before.graph.positions[link.before[0]]
        a = self.after.graph.positions[link.after[0]]
        xs, ys = self.before.inputs_of(b), self.after.inputs_of(a)
        if len(xs) != len(ys) or self.after.is_border(a):
            return False
        refs = [
            (
                _past_lone(self.before, Ref(self.before.nodes[x.node].id), self.of_old).node,
                _past_lone(self.after, Ref(self.after.nodes[y.node].id), self.of_new).node,
            )
            for x, y in zip(xs, ys, strict=True)
        ]
        moved = [(x, y) for x, y in refs if self.of_old[x] is not self.of_new[y]]
        for x, y in moved:
            old, new = _node(self.before, x), _node(self.after, y)
            if is_lifted(new) and not self.of_new[y].before:
                value = self.after.scalar(new)
                if value is None or value != self.before.scalar(old):
                    return True
            are_kept = self.of_old[x].kind == self.of_new[y].kind == "kept"
            if are_kept and not is_lifted(new) and self.respelled & {y, *self.of_old[x].after}:
                return True
        olds, news = {self.of_old[x] for x, _ in moved}, {self.of_new[y] for _, y in moved}
        return bool(moved) and olds == news

    def _rest(self, link: Link) -> Iterable[Link]:
        """Link what is left of a change without its respelled calls and its wiring."""
        olds = [id for id in link.before if self.of_old[id] is link]
        news = [id for id in link.after if self.of_new[id] is link]
        if link.kind == "elsewhere":
            return [link]
        if link.kind == "modified":
            is_border = news and self.after.is_border(self.after.graph.positions[news[0]])
            kept = Link("kept", link.before, link.after, link.evidence)
            is_call_of_module = news and _node(self.after, news[0]).op == "call_module"
            return [kept if is_border and not is_call_of_module else link] if news else []
        gone = [id for id in olds if not self._is_wiring(self.before, id, self.of_old)]
        fresh = [id for id in news if not self._is_wiring(self.after, id, self.of_new)]
        if olds and news and bool(gone) != bool(fresh) and len(olds) == len(link.before):
            return [link]  # As when ops are folded into a constant.
        if olds and news and not gone and not fresh and is_lifted(_node(self.after, news[-1])):
            return [Link(link.kind, tuple(olds), tuple(news), link.evidence)]
        how, changed = link.evidence, ({*gone}, {*fresh})
        rest = [Link("wiring", (id,), (), how) for id in olds if id not in changed[0]]
        rest += [Link("wiring", (), (id,), how) for id in news if id not in changed[1]]
        if gone and fresh:
            return [*rest, Link(link.kind, tuple(gone), tuple(fresh), how)]
        rest += [Link("removed", (id,), (), how) for id in gone]
        return rest + [Link("added", (), (id,), how) for id in fresh]

    @staticmethod
    def _is_wiring(side: Side, id: str, links: dict[str, Link]) -> bool:
        node = _node(side, id)
        form = node.look.form
        if form == "scratch" or is_lifted(node) or side.is_border(side.graph.positions[id]):
            return True
        if form == "body" or node.target.endswith("wrap_with_set_grad_enabled"):
            return True
        if form == "check" and node.op == "call_module":  # `program.module()` adds this guard.
            return True
        # The border of a branch comes and goes with its call. A new input alone is a change.
        caller = node.graph.caller if form in ("input", "output") else None
        if form == "pick" and node.refs:
            caller = side.graph.by_id.get(node.refs[0][1].node)
        return bool(
            caller and caller.subgraphs and links[caller.id].kind not in ("kept", "modified")
        )


def _past_lone(side: Side, ref: Ref, links: dict[str, Link]) -> Ref:
    """Follow a value back through borders, and through ops of one input that one graph lacks."""
    for _ in side.nodes:  # Bounded, since a broken pass can leave a cycle.
        ref = side.resolve(ref)
        node, link = side.graph.by_id.get(ref.node), links.get(ref.node)
        if node is None or link is None or (link.before and link.after):
            break
        if node.outer is None and (len(node.refs) != 1 or node.look.form == "pick"):
            break
        ref = node.outer or node.refs[0][1]
    return ref
