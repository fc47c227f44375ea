"""The listener that collects each partitioner's run and its refusals."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ....matching.outcome import is_lowered
from ....recording.calls import overhear
from ....recording.listener import Listener
from ....schema.graph import Graph
from ....schema.released import Releaser
from . import compat
from .reasons import NO_RULE, Offer, Refusal, explain, explain_unheard, offers_of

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
    gives = "reasons for fallbacks"

    def __init__(self) -> None:
        super().__init__()
        # What has been heard, and has not yet been found in a stage.
        self._refusals: list[Refusal] = []
        self._offers: list[Offer] = []
        # By each method's path, what was found in it last. Later stages of that lowering need it.
        self._found: dict[tuple[str, ...], tuple[list[Offer], list[Refusal]]] = {}
        # The paths whose findings still hold live graphs.
        self._held: set[tuple[str, ...]] = set()
        self._said: list[str] = []
        # The nodes that Qualcomm's check accepted, until its partitioner returns.
        self._accepted: list[Any] = []

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        ears: dict[Any, Any] = {
            compat.PARTITION: self._partitioned,
            compat.XNNPACK_WHY: self._xnnpack,
            compat.ARM_REJECT: self._arm,
            compat.VULKAN_SKIP: self._vulkan,
            compat.CORE_ML_SAYS: lambda _, support, msg: self._said.append(msg),
            compat.CORE_ML_ASKED: self._core_ml,
            compat.QUALCOMM_SAYS: self._logged,
            compat.QUALCOMM_WARNS: self._logged,
            compat.QUALCOMM_ASKED: self._qualcomm,
        }
        with contextlib.ExitStack() as stack:
            for method, hear in ears.items():
                stack.enter_context(overhear(method, self, hear))
            yield

    def _partitioned(self, result: Any, partitioner: Any, *_: Any, **__: Any) -> None:
        offer = Offer(partitioner, result)
        self._offers.append(offer)
        self._said.clear()
        accepted, self._accepted = self._accepted, []
        self._refusals += [
            Refusal("QnnBackend", node, _QUALCOMM_DROPPED)
            for node in accepted
            if node.graph is offer.graph and "delegation_tag" not in node.meta
        ]
        self._refusals = [r._replace(backend=r.backend or offer.backend) for r in self._refusals]

    def _xnnpack(self, _: None, why: Any, node: Any, reason: str) -> None:
        backend = "XnnpackBackend" if "xnnpack" in why.logger.name else ""
        self._refusals.append(Refusal(backend, node, str(reason)))

    def _arm(self, _: None, reporter: Any, node: Any, reason: str) -> None:
        # Several backends share the reporter, so this one is named when its partitioner returns.
        self._refusals.append(Refusal("", node, compat.kept_reason(reporter, node)))

    def _vulkan(self, _: None, support: Any, node: Any, reason: str) -> None:
        reason = NO_RULE if reason == "no operator implementation" else str(reason)
        self._refusals.append(Refusal("VulkanBackend", node, reason))

    def _core_ml(self, supported: bool, support: Any, submodules: Any, node: Any) -> None:
        said, self._said = self._said, []
        reasons = filter(None, (_core_ml_reason(message, node) for message in said))
        if not supported and (reason := next(reasons, None)):
            self._refusals.append(Refusal("CoreMLBackend", node, reason))

    def _logged(self, _: None, msg: Any, *args: Any, **kwargs: Any) -> None:
        self._said.append(str(msg))

    def _qualcomm(self, supported: bool, support: Any, submodules: Any, node: Any) -> None:
        said, self._said = self._said, []
        if supported:
            self._accepted.append(node)
        elif node.op == "call_function":
            about = f"{getattr(node.target, '__name__', '')} | "
            words = next((text.partition(about)[2] for text in said[::-1] if about in text), "")
            reason = _QUALCOMM_WORDS.get(words, words.removeprefix("Skipped: "))
            self._refusals.append(Refusal("QnnBackend", node, reason))

    def describe(self, stage: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        used: list[Offer] = []
        for graph in (graph for graph in stage if graph.snapshot):
            if offers := offers_of(graph, self._offers):
                # Where each pass is a stage, a second partitioner goes on from the first's result.
                goes_on = graph.made_by and any(map(is_lowered, earlier))
                old, said = self._found.get(graph.path, ([], [])) if goes_on else ([], [])
                self._found[graph.path] = old + offers, said + self._refusals
                self._held.add(graph.path)
                used += offers
            offers, refusals = self._found.get(graph.path, ([], []))
            if offers := offers_of(graph, offers):
                explain(graph, offers, refusals)
            elif not any(map(is_lowered, earlier)):
                explain_unheard(graph, self._refusals)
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
        managers = {}
        for method in (compat.DROPPING_MANAGER, compat.KEEPING_MANAGER):
            if owner := getattr(sys.modules.get(method.module), method.owner, None):
                managers[inspect.unwrap(getattr(owner, method.name)).__code__] = method
        # A pass is not told who calls it, and a list of passes is wrapped before it has a manager.
        frame = inspect.currentframe()
        while frame and frame.f_code not in managers:
            frame = frame.f_back
        return frame is not None and managers[frame.f_code] == compat.DROPPING_MANAGER
