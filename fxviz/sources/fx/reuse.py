"""Reuses what the stage before read of the nodes that a pass has left alone."""

from __future__ import annotations

from operator import is_

from msgspec.structs import replace
from torch import fx

from ...schema.graph import Graph, Node
from ...schema.parts import Ref
from .snapshot import snapshot_of
from .text import meta_text


class Reuse:
    def __init__(self, earlier: Graph | None, source: fx.Graph) -> None:
        same = earlier and snapshot_of(earlier).levels[""].source is source
        self.earlier = earlier if same else None
        self.ranges = self.earlier.ranges if self.earlier else {}

    def with_lines(self, lines: dict[str, dict[int, str]]) -> dict[str, dict[int, str]]:
        known = self.earlier.lines if self.earlier else {}
        return known | {file: known.get(file, {}) | text for file, text in lines.items()}

    def copy(self, live: fx.Node, name: str, graph: Graph, refs: dict[fx.Node, Ref]) -> Node | None:
        """The copy shares its `args` with the original, which tells a matcher that it is kept."""
        if self.earlier is None or graph.caller or live.op not in ("call_function", "call_method"):
            return None
        old, call = self.earlier.by_id.get(name), snapshot_of(self.earlier).calls.get(name)
        if not old or not call or old.live is not live or old.subgraphs or old.notes or old.role:
            return None
        meta = live.meta
        same = (
            call.target is live.target
            and call.args is live.args
            and call.kwargs is live.kwargs
            and bool(live.users) == bool(old.users)
            and len(meta) == len(call.meta)
            and all(map(is_, meta.values(), call.meta.values()))
            and [refs.get(used) for used in live.all_input_nodes] == _distinct(old)
        )
        if not same:
            return None
        snapshot_of(graph).calls[name] = call
        # Passes write into `custom` without replacing it.
        text = meta_text(meta) if "custom" in meta else old.meta
        return replace(
            old,
            graph=graph,
            users=[],
            meta=text,
            blocks=(),
            status=None,
            backend=None,
            partition=None,
            reason=None,
        )


def _distinct(node: Node) -> list[Ref]:
    return list({ref.node: ref for _, ref in node.refs}.values())
