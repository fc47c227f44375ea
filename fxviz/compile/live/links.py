"""Links the stages of a live compile, by node identity, `from_node` and names.

Passes edit one graph, whose nodes keep their identity. AOTAutograd retraces, and names each op's
source in `from_node`. The partitioner copies nodes into new graphs under the same names.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...fx.snapshot import snapshot_of
from ...matching import ancestry
from ...matching.linking import match
from ...matching.pairs import Matching
from ...matching.rewrites import Move
from ...matching.side import Side
from ...model.bulk import in_bulk
from ...model.change import Change, Link
from ...model.graph import Graph
from ..links import infer_rest, with_other_half
from .running import CompiledSnapshot, placeholders


@in_bulk()
def link_live(change: Change, moves: Sequence[Move]) -> list[Link]:
    if snapshot_of(change.before).shares_source(snapshot_of(change.after)):
        return match(change.before, change.after, moves).links
    return with_other_half(change, _links)


def _links(change: Change) -> list[Link]:
    before, after = change.before, change.after
    matching = Matching(Side(before), Side(after))
    known = {origin: id for id, origin in _origins(before).items()}
    known |= {node.target: node.id for node in before.nodes if node.op == "get_attr"}
    for id, origin in _origins(after).items():
        if origin in known:
            matching.pair(before.positions[known[origin]], after.positions[id], "provenance")
    if _is_retraced(change):
        ancestry.link_descendants(matching, ancestry.descendants(matching))
    else:
        _pair_copies(matching)
    # An op that left nothing in a retrace must not be taken for a backward op from its line.
    links = infer_rest(matching, change, by_line=not _is_retraced(change))
    return [
        Link("kept", k.before, k.after, k.evidence) if _is_saved(k, change) else k for k in links
    ]


def _is_saved(link: Link, change: Change) -> bool:
    """Return whether a link joins an op to the backward graph's input for its saved value."""
    is_same = len(link.after) == 1 and link.before == link.after
    is_backward = change.after.kind == "aot_backward_graph"
    return is_same and is_backward and change.after[link.after[0]].op == "placeholder"


def _origins(graph: Graph) -> dict[str, str]:
    snapshot = graph.snapshot
    return snapshot.wiring.origins if isinstance(snapshot, CompiledSnapshot) else {}


def _is_retraced(change: Change) -> bool:
    old, new = ({node.id for node in placeholders(g)} for g in (change.before, change.after))
    return change.after.kind in ("aot_joint_graph", "aot_inference_graph") or not old & new


def _pair_copies(matching: Matching) -> None:
    """Pair the nodes that the partitioner copied, by name and `seq_nr`.

    In backward, the copy of a saved value is an input.
    """
    before, after = matching.before, matching.after
    for a in matching.unmatched()[1]:
        new = after.nodes[a]
        b = before.graph.positions.get(new.id)
        if b is None or not matching.free_before(b):
            continue
        old = before.nodes[b]
        same = old.target == new.target or new.op == "placeholder"
        if same and old.meta.get("seq_nr") == new.meta.get("seq_nr"):
            matching.pair(b, a, "provenance")
