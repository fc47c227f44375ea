"""Records which nodes ExecuTorch's partitioners are offered, and why they refuse one.

`ReasonListener` patches the calls by which each backend gives a reason, so the state of logging
does not matter. `explain` finds each offered node again in a later stage, and gives it its reason.

A partitioner sees a copy of the program, and later passes retrace it. A node is therefore known by
a key made of its name and its `from_node` chain, which a copy keeps and a retrace adds to.
"""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..matching.ancestry import ancestors
from ..matching.outcome import is_lowered
from ..model.graph import Graph, Node
from ..model.parts import Overlay
from ..model.released import Releaser, id_of
from ..ops.backends import PER_OP_MODE, backend_name, is_conversion, is_operator
from ..recording import patched
from ..recording.listener import Listener
from ..recording.patching import after_call
from . import compat

NO_RULE = "no rule"
_LEFT_OUT = "this partitioner's configs leave this operator out"
_SILENT = "no reason was given"
_XNNPACK = "XnnpackBackend"


class PartitionerRefusal(NamedTuple):
    backend: str
    # Held, so that no other graph can take its graph's id().
    node: Any
    reason: str


class Offer:
    """One run of a partitioner on one method."""

    def __init__(self, partitioner: Any, result: Any) -> None:
        specs = [*result.partition_tags.values(), getattr(partitioner, "delegation_spec", None)]
        self.backend = str(getattr(specs[0], "backend_id", type(partitioner).__name__))
        self.took_any = bool(result.partition_tags)
        # The lowered program is made of this graph.
        self.graph = result.tagged_exported_program.graph
        rules = getattr(partitioner, "target_partitioner_configs", None)
        # By each node's key, its reason if the partitioner gives none.
        self.nodes: dict[Hashable, str] = {}
        # The keys of the nodes that it took, if it never merges two matches.
        self.unmerged: set[Hashable] = set()
        is_per_op = getattr(partitioner, "per_op_mode", False)
        for module in result.tagged_exported_program.graph_module.modules():
            for node in module.graph.nodes if hasattr(module, "graph") else ():
                if node.op == "call_function":
                    op = getattr(node.target, "__name__", "").split(".")[-2:]
                    self.nodes[_live_key(node)] = _default_reason(self.backend, ".".join(op), rules)
                    if is_per_op and node.meta.get("delegation_tag") in result.partition_tags:
                        self.unmerged.add(_live_key(node))


def _default_reason(backend: str, op: str, rules: Any) -> str:
    if rules is None or op in rules:
        return _SILENT
    return _LEFT_OUT if backend == _XNNPACK and op in _xnnpack_rules() else NO_RULE


def _xnnpack_rules() -> list[str]:
    configs = getattr(sys.modules.get(compat.XNNPACK_RULES), "ALL_PARTITIONER_CONFIGS", ())
    return [str(config.target_name) for config in configs]


def _node_key(name: str, from_node: Any) -> tuple[str, tuple[tuple[int, str], ...]]:
    return name, tuple((source.graph_id, source.name) for source in ancestors(from_node or ()))


def _live_key(node: Any) -> Hashable:
    return _node_key(node.name, node.meta.get("from_node"))


def _from_node(node: Node) -> Any:
    snapshot = node.graph.root.snapshot
    assert snapshot is not None
    return snapshot.calls[node.id].from_node


def _node_keys(node: Node) -> list[tuple[str, tuple[tuple[int, str], ...]]]:
    """List a node's key, and then the keys that it had before each retrace."""
    earlier = (_node_key(source.name, source.from_node) for source in ancestors(_from_node(node)))
    return [_node_key(node.name, _from_node(node)), *earlier]


def offers_of(graph: Graph, offers: Sequence[Offer]) -> list[Offer]:
    """List the partitioner runs that this stage is a result of."""
    if not offers:
        return []
    nodes = [node for node in graph.nodes if is_operator(node)]
    keys = {key for node in nodes for key in _node_keys(node) if key[1]}
    graphs = {id(node.live.graph) for node in graph.nodes}
    graphs |= {graph_id for _, chain in keys for graph_id, _ in chain}
    made = [offer for offer in offers if id_of(offer.graph) in graphs]
    # The program that was offered has the same keys as the result, and is not lowered.
    if not made and not any(node.status for node in graph.by_id.values()):
        return []
    backends = {node.backend for node in graph.by_id.values()}
    seen = (each for each in offers if each in made or not keys.isdisjoint(each.nodes))
    return [offer for offer in seen if not offer.took_any or offer.backend in backends]


def explain(graph: Graph, offers: Sequence[Offer], refusals: Sequence[PartitionerRefusal]) -> None:
    """Give each fallback a reason from each backend that was offered it."""
    from ..ops.backends import mark_fallbacks

    mark_fallbacks(graph.by_id.values())  # The partitioners may have taken nothing.
    _mark_unmerged(graph, {key for offer in offers for key in offer.unmerged})
    index = _indexed(refusals)
    for node in graph.by_id.values():
        if node.status == "fallback" and node.reason is None:
            keys, default = _node_keys(node), defaultdict(set)
            for offer in offers:
                if key := next((key for key in keys if key in offer.nodes), None):
                    default[offer.backend].add(offer.nodes[key])
            reasons = (
                _reason(backend, node, index, min(texts, key=[_SILENT, _LEFT_OUT, NO_RULE].index))
                for backend, texts in sorted(default.items())
            )
            node.reason = " ".join(filter(None, reasons)) or None


def _mark_unmerged(graph: Graph, keys: set[Hashable]) -> None:
    """Keep which ops were taken in `per_op_mode`, which a lowered program does not say."""
    taken = (node for node in graph.by_id.values() if keys and node.status == "delegated")
    if ids := [node.id for node in taken if not keys.isdisjoint(_node_keys(node))]:
        graph.overlays[PER_OP_MODE] = Overlay(PER_OP_MODE, dict.fromkeys(ids, 1))


def explain_unrecorded(graph: Graph, refusals: Sequence[PartitionerRefusal]) -> None:
    """Give reasons where the partitioner ran before the recorder opened, or was not called."""
    nodes = graph.by_id.values()
    backends = {
        n.backend
        for n in nodes
        if n.backend and "fxviz_backend" not in n.meta and n.partition == n.id
    }
    if any("delegation_tag" in node.meta for node in graph.nodes):
        backends |= {node.backend for node in graph.nodes if node.backend}
    index, rules = _indexed(refusals), _xnnpack_rules()
    for node in nodes if backends else ():
        if node.status == "fallback" and node.reason is None:
            op = node.target.partition(".")[2]
            # After to_executorch() only the out variant is left, and the overload is not known.
            is_out = any("out" in name for name in node.args)
            known = any(rule == op or (is_out and _stem(rule) == _stem(op)) for rule in rules)
            ruleless = rules and not known and not node.target.startswith("executorch.exir.memory")
            reasons = (
                _reason(each, node, index, NO_RULE if ruleless and each == _XNNPACK else _SILENT)
                for each in sorted(backends)
            )
            node.reason = " ".join(filter(None, reasons)) or None


def _stem(op: str) -> str:
    return op.partition(".")[0]


def _indexed(refusals: Iterable[PartitionerRefusal]) -> dict[Hashable, list[PartitionerRefusal]]:
    index: dict[Hashable, list[PartitionerRefusal]] = defaultdict(list)
    for refusal in refusals:
        index[refusal.backend, _live_key(refusal.node)].append(refusal)
        index[refusal.backend, id_of(refusal.node.graph), refusal.node.name].append(refusal)
    return index


def _reason(
    backend: str, node: Node, index: dict[Hashable, list[PartitionerRefusal]], default: str
) -> str:
    name = backend_name(backend)
    keys: list[Hashable] = [(backend, key) for key in _node_keys(node)]
    keys += [(backend, source.graph_id, source.name) for source in ancestors(_from_node(node))]
    found = [refusal for key in keys for refusal in index.get(key, ())]
    own = [r for r in found if _op_name(r.node.target) == _stem(node.target.partition(".")[2])]
    # A conversion has the history of the op before it, and was not made by decomposing that op.
    if is_conversion(node) and not own:
        return ""
    texts = list(dict.fromkeys(refusal.reason.rstrip(". ") for refusal in own)) or [default]
    text = f"{name}: {'; '.join(texts)}."
    if texts == [NO_RULE]:
        text = f"{name} has no rule for this operator."
    if own or not found:
        return text
    # An op that is refused before decomposition reaches the partitioner in pieces.
    first = found[0]
    target = getattr(first.node.target, "__name__", "")
    target = target if target.count(".") > 1 else first.node.target
    why = "it has no rule for it" if first.reason == NO_RULE else first.reason.rstrip(". ")
    refused = f"{name} refused {target}, which this op came from: {why}."
    return refused if default == _SILENT else f"{text} {refused}"


def _op_name(target: Any) -> str:
    """Return the bare name, such as `add`, of an Edge or an ATen operator."""
    return str(getattr(target, "__name__", target)).split(".")[-2:][0]


_QUALCOMM_WORDS = {
    "": "this operator is on its list of those that it does not support",
    "No node visitor, unsupported": NO_RULE,
    "Skipped": "it is in skip_node_id_set or skip_node_op_set",
    "Forced Fallback": "it was marked to fall back",
    "False": "the SDK's validation refused this node",
}
_QUALCOMM_DROPPED = (
    "it supports this node, but left it out, as it does with a partition that has no run-time "
    "input and with a weight's dequantise whose user falls back"
)
_CORE_ML_SKIP = re.compile(r"Skipping op .*? because (.*): (\S+)")


def _core_ml_reason(message: str, node: Any) -> str | None:
    """Shorten a message to its reason. It is None for a message about one of the neighbours."""
    if skip := _CORE_ML_SKIP.fullmatch(message):
        if skip[2] != getattr(node.target, "__name__", "").lower():
            return None
        return NO_RULE if skip[1] == "it is not supported by CoreML" else skip[1]
    # An Edge operator is printed with its whole schema.
    if message.startswith(own := f"{node.target} "):
        message = f"this operator {message.removeprefix(own)}"
    return None if message.startswith("<") else re.sub(r"\s+Overriding .*", "", message)


class ReasonListener(Listener):
    provides = "reasons for fallbacks"

    def __init__(self) -> None:
        super().__init__()
        # What has been collected, and has not yet been found in a stage.
        self._refusals: list[PartitionerRefusal] = []
        self._offers: list[Offer] = []
        # By each method's path, what was found in it last. Later stages of that lowering need it.
        self._found: dict[tuple[str, ...], tuple[list[Offer], list[PartitionerRefusal]]] = {}
        # The paths whose findings still hold live graphs.
        self._held: set[tuple[str, ...]] = set()
        self._messages: list[str] = []
        # The nodes that Qualcomm's check accepted, until its partitioner returns.
        self._accepted: list[Any] = []

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        callbacks: dict[Any, Any] = {
            patched.PARTITION: self._partitioned,
            patched.XNNPACK_REASON: self._xnnpack,
            patched.ARM_REASON: self._arm,
            patched.VULKAN_REASON: self._vulkan,
            patched.CORE_ML_LOG: lambda _, support, msg: self._messages.append(msg),
            patched.CORE_ML_CHECK: self._core_ml,
            patched.QUALCOMM_INFO: self._logged,
            patched.QUALCOMM_WARNING: self._logged,
            patched.QUALCOMM_CHECK: self._qualcomm,
        }
        with contextlib.ExitStack() as stack:
            for target, callback in callbacks.items():
                stack.enter_context(after_call(target, self, callback))
            yield

    def _partitioned(self, result: Any, partitioner: Any, *_: Any, **__: Any) -> None:
        offer = Offer(partitioner, result)
        self._offers.append(offer)
        self._messages.clear()
        accepted, self._accepted = self._accepted, []
        self._refusals += [
            PartitionerRefusal("QnnBackend", node, _QUALCOMM_DROPPED)
            for node in accepted
            if node.graph is offer.graph and "delegation_tag" not in node.meta
        ]
        self._refusals = [r._replace(backend=r.backend or offer.backend) for r in self._refusals]

    def _xnnpack(self, _: None, why: Any, node: Any, reason: str) -> None:
        backend = "XnnpackBackend" if "xnnpack" in why.logger.name else ""
        self._refusals.append(PartitionerRefusal(backend, node, str(reason)))

    def _arm(self, _: None, reporter: Any, node: Any, reason: str) -> None:
        # Several backends share the reporter, so this one is named when its partitioner returns.
        self._refusals.append(PartitionerRefusal("", node, compat.kept_reason(reporter, node)))

    def _vulkan(self, _: None, support: Any, node: Any, reason: str) -> None:
        reason = NO_RULE if reason == "no operator implementation" else str(reason)
        self._refusals.append(PartitionerRefusal("VulkanBackend", node, reason))

    def _core_ml(self, supported: bool, support: Any, submodules: Any, node: Any) -> None:
        messages, self._messages = self._messages, []
        reasons = filter(None, (_core_ml_reason(message, node) for message in messages))
        if not supported and (reason := next(reasons, None)):
            self._refusals.append(PartitionerRefusal("CoreMLBackend", node, reason))

    def _logged(self, _: None, msg: Any, *args: Any, **kwargs: Any) -> None:
        self._messages.append(str(msg))

    def _qualcomm(self, supported: bool, support: Any, submodules: Any, node: Any) -> None:
        messages, self._messages = self._messages, []
        if supported:
            self._accepted.append(node)
        elif node.op == "call_function":
            about = f"{getattr(node.target, '__name__', '')} | "
            words = next((text.partition(about)[2] for text in messages[::-1] if about in text), "")
            reason = _QUALCOMM_WORDS.get(words, words.removeprefix("Skipped: "))
            self._refusals.append(PartitionerRefusal("QnnBackend", node, reason))

    def describe(self, stage: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        used: list[Offer] = []
        for graph in (graph for graph in stage if graph.snapshot):
            if offers := offers_of(graph, self._offers):
                # Where each pass is a stage, a second partitioner goes on from the first's result.
                goes_on = graph.made_by and any(map(is_lowered, earlier))
                old, messages = self._found.get(graph.path, ([], [])) if goes_on else ([], [])
                self._found[graph.path] = old + offers, messages + self._refusals
                self._held.add(graph.path)
                used += offers
            offers, refusals = self._found.get(graph.path, ([], []))
            if offers := offers_of(graph, offers):
                explain(graph, offers, refusals)
            elif not any(map(is_lowered, earlier)):
                explain_unrecorded(graph, self._refusals)
        self._offers = [offer for offer in self._offers if offer not in used]
        if used and not self._offers:
            self._refusals = []

    def release(self, release: Releaser) -> None:
        for offers, refusals in [
            (self._offers, self._refusals),
            *map(self._found.__getitem__, self._held),
        ]:
            for offer in offers:
                offer.graph = release(offer.graph)
            refusals[:] = [each._replace(node=release.node(each.node)) for each in refusals]
        self._held.clear()

    def drops_unmodified(self) -> bool:
        managers = {
            inspect.unwrap(call).__code__: target
            for target in (patched.PROGRAM_MANAGER, patched.FX_MANAGER)
            if (call := target.find())
        }
        # A pass is not told who calls it, and a list of passes is wrapped before it has a manager.
        frame = inspect.currentframe()
        while frame and frame.f_code not in managers:
            frame = frame.f_back
        return frame is not None and managers[frame.f_code] == patched.PROGRAM_MANAGER
