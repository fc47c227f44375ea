"""Listens for why ExecuTorch's partitioners refuse nodes, and shows the user no extra log."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ...matching.ancestry import ancestors
from ...matching.outcome import is_lowered
from ...ops.delegation import backend_name
from ...recording.listener import Listener
from ...recording.logs import tap
from ...schema.graph import Graph, Node
from ..fx.partitions import mark_fallbacks

_XNNPACK_LOGGER = "executorch.backends.xnnpack.partition"
_XNNPACK_RULES = "executorch.backends.xnnpack.partition.config"
_NO_RULE = "{} has no rule for this operator."


class Refusal(NamedTuple):
    backend: str
    # Held, so that no other graph can take its graph's id().
    node: Any
    reason: str


class ReasonListener(Listener):
    gives = "reasons for fallbacks"

    def __init__(self) -> None:
        super().__init__()
        self._refusals: list[Refusal] = []

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with tap(_XNNPACK_LOGGER, self._hear), tap("", self._hear):
            yield

    def _hear(self, record: logging.LogRecord) -> None:
        with self.reporting():
            (self._xnnpack if record.name.startswith(_XNNPACK_LOGGER) else self._vulkan)(record)

    def describe(self, stage: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        # A later stage of the same lowering takes its reasons through the links.
        if self._refusals or not any(map(is_lowered, earlier)):
            for graph in stage:
                if graph.snapshot:
                    self._explain(graph)
        self._refusals.clear()

    def _xnnpack(self, record: logging.LogRecord) -> None:
        # One WhyNoPartition object is logged again and again, so it is read at once.
        why: Any = record.msg
        if hasattr(why, "node") and hasattr(why, "reason"):
            self._refusals.append(Refusal("XnnpackBackend", why.node, str(why.reason)))

    def _vulkan(self, record: logging.LogRecord) -> None:
        # The message names only the op, but the function that logs it has the node.
        frame: Any = sys._getframe() if record.funcName == "log_skip" else None
        while frame and frame.f_code.co_name != "log_skip":
            frame = frame.f_back
        if frame and "Vulkan" in str(record.msg):
            node, reason = frame.f_locals["node"], frame.f_locals["reason"]
            self._refusals.append(Refusal("VulkanBackend", node, str(reason)))

    def _explain(self, graph: Graph) -> None:
        """Gives each fallback of a newly lowered graph its reason."""
        nodes = graph.by_id.values()
        backends = {node.backend for node in nodes if node.partition == node.id and node.backend}
        if self._refusals and not backends and any(_is_edge(graph, node) for node in nodes):
            mark_fallbacks(nodes)  # A partitioner ran, and took nothing.
        backends |= {refusal.backend for refusal in self._refusals}
        index: dict[Hashable, list[Refusal]] = defaultdict(list)
        for refusal in self._refusals:
            live = refusal.node
            index[id(live.graph), live.name].append(refusal)
            index[_family(live.target, live.meta)].append(refusal)
        known = bool(self._refusals) or any(
            body.kind == "partition" for n in nodes for body in n.subgraphs
        )
        for node in nodes:
            if node.status == "fallback" and node.reason is None and known:
                node.reason = " ".join(_reason(b, graph, node, index) for b in sorted(backends))


def _is_edge(graph: Graph, node: Node) -> bool:
    call = graph.snapshot.calls.get(node.id) if graph.snapshot else None
    return call is not None and call.debug_handle is not None


def _family(target: Any, meta: Any) -> Hashable:
    """The same for a node and its copies, whatever a later retrace calls them."""
    from ..fx.targets import schema_of

    origins = [(source.graph_id, source.name) for source in meta.get("from_node") or ()]
    name = getattr(schema_of(target), "name", None) or str(target)
    return name, tuple(origins), str(getattr(meta.get("val"), "shape", ""))


def _reason(backend: str, graph: Graph, node: Node, index: dict[Hashable, list[Refusal]]) -> str:
    from ..fx.snapshot import snapshot_of

    name, call = backend_name(backend), snapshot_of(graph).calls[node.id]
    own = [r for r in index.get(_family(call.target, call.meta), ()) if r.backend == backend]
    own = [refusal for refusal in own if refusal.node.name == node.name] or own
    if reasons := list(dict.fromkeys(refusal.reason.rstrip(". ") for refusal in own)):
        if reasons == ["no operator implementation"]:
            return _NO_RULE.format(name)
        return f"{name}: {'; '.join(reasons)}."
    ruleless = backend == "XnnpackBackend" and _xnnpack_has_rule(node) is False
    text = _NO_RULE.format(name) if ruleless else f"{name}: no reason was given."
    # An op that is refused before decomposition reaches the partitioner in pieces.
    for source in ancestors(call.from_node):
        for refusal in index.get((source.graph_id, source.name), ()):
            if refusal.backend == backend:
                refused = f"{name} refused {source.target}, which this op came from"
                return (
                    f"{text if ruleless else ''} {refused}: {refusal.reason.rstrip('. ')}.".strip()
                )
    return text


def _xnnpack_has_rule(node: Node) -> bool | None:
    configs = getattr(sys.modules.get(_XNNPACK_RULES), "ALL_PARTITIONER_CONFIGS", None)
    if configs is None or node.target.startswith("executorch.exir.memory"):
        return None
    op = node.target.partition(".")[2]
    names = [str(config.target_name) for config in configs]
    # After to_executorch() only the out variant is left, and the overload is no longer known.
    if any("out" in name for name in node.args):
        return any(name.split(".")[0] == op.split(".")[0] for name in names)
    return op in names
