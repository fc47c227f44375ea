"""Works out which graph of a compile came from which, and which are forward or backward.

The log says neither. Forward and backward post-grad graphs share a name, a cache hit may leave
either out, and DDP lowers several pieces under one compile id. So a post-grad graph is matched
to its AOTAutograd graph by its placeholders, not by counting.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .compiles import InductorPass, LoggedGraph

_SIDES = {"aot_forward_graph": "forward", "aot_backward_graph": "backward"}
_LOWERED = (*_SIDES, "aot_inference_graph")
_SIGNATURE_END = re.compile(r"\)(?: -> .*)?:[ ]*$", re.MULTILINE)
_NOT_NAMES = re.compile(r'"[^"\n]*"|#.*|: *[\w.]*')


@dataclass(eq=False)
class CompileStage:
    logged: LoggedGraph
    parent: CompileStage | None = None
    side: str = ""
    # The last pre-grad graph on the way here, which provenance maps name.
    pre_grad: CompileStage | None = None
    # The other half, on AOTAutograd's forward graph and on its backward graph.
    backward: LoggedGraph | None = None
    forward: CompileStage | None = None
    # The submodule of a DDP model that it is, or was made from.
    piece: str = ""
    # The pass that made it. `logged` is then the graph that its phase started from.
    step: InductorPass | None = None

    def ancestor(self, kind: str) -> CompileStage | None:
        """Return the logged graph of this kind that this stage is, or came from."""
        found: CompileStage | None = self
        while found and (found.logged.kind != kind or found.step):
            found = found.parent
        return found


@dataclass
class _Lane:
    """An AOTAutograd graph, and the graphs that Inductor made of it."""

    source: CompileStage | None
    side: str
    inputs: str
    tip: CompileStage | None
    kinds: set[str] = field(default_factory=set)


def input_names(kind: str, text: str) -> str:
    """Read the placeholders' names from an AOTAutograd or post-grad graph, without parsing it."""
    if kind not in _LOWERED and "post_grad" not in kind:
        return ""
    start = text.find("def forward(")
    end = _SIGNATURE_END.search(text, start) if start >= 0 else None
    signature = _NOT_NAMES.sub("", text[start : end.start()]) if end else ""
    return " ".join(signature.replace(",", " ").partition("self")[2].split())


def arrange(graphs: list[LoggedGraph]) -> list[CompileStage]:
    """Turn the graphs of one compile into stages, each with the stage that it came from."""
    stages: list[CompileStage] = []
    lanes: list[_Lane] = []
    dynamo = front = joint = forward = None
    pieces: list[CompileStage] = []
    for logged in graphs:
        stage, kind = CompileStage(logged), logged.kind
        previous = stages[-1] if stages else None
        if kind == "dynamo_output_graph":
            dynamo = front = stage
        elif logged.piece:
            stage.parent, stage.piece = dynamo, logged.piece
            pieces.append(stage)
        elif "pre_grad" in kind:
            stage.parent = dynamo if kind.startswith("before") else front
            front = stage.pre_grad = stage
        elif kind in ("aot_joint_graph", "aot_inference_graph"):
            stage.parent, front = front, dynamo
            joint, forward = stage if kind == "aot_joint_graph" else None, None
        elif kind == "aot_forward_graph":
            if forward:
                joint = None
            stage.parent, front, forward = joint or front, dynamo, stage
            # Old logs give this name to inference graphs too.
            stage.side = "" if joint else "forward or inference"
        elif kind == "aot_backward_graph":
            stage.parent = joint
            if forward and not forward.backward:
                forward.side, forward.backward, stage.forward = "", logged, forward
        elif "post_grad" in kind:
            lane = _lane_of(logged, lanes, front)
            lane.kinds.add(kind)
            stage.parent, stage.side, lane.tip = lane.tip, _side(lane), stage
        elif previous and _continues(kind, previous.logged.kind):
            stage.parent = previous
            if joint is previous:
                joint = stage
            elif lanes and lanes[-1].tip is previous:
                lanes[-1].tip = stage
        if kind in _LOWERED:
            lanes.append(_Lane(stage, _SIDES.get(kind, ""), logged.inputs, stage))
        if stage.parent and not stage.pre_grad:
            stage.pre_grad = stage.parent.pre_grad
        stages.append(stage)
    _give_to_pieces(stages, pieces)
    return _with_steps(stages)


def _give_to_pieces(stages: list[CompileStage], pieces: list[CompileStage]) -> None:
    """Assign stages to DDP's submodules, which it logs first and then compiles in order."""
    if not pieces:
        return
    whole = pieces[0].parent
    starts = [s for s in stages if whole and s.parent is whole and not s.piece]
    # A cache may hide all of one submodule, and then nothing says which.
    is_known = len(starts) == len(pieces)
    for index, stage in enumerate(starts):
        stage.parent = pieces[index] if is_known else None
    for stage in stages:
        stage.piece = stage.piece or (stage.parent.piece if stage.parent else "")


def _with_steps(stages: list[CompileStage]) -> list[CompileStage]:
    """Insert a stage for each pass after its graph, and link later stages to the last pass."""
    result: list[CompileStage] = []
    tips: dict[CompileStage, CompileStage] = {}
    for stage in stages:
        stage.parent = tips[stage.parent] if stage.parent else None
        result.append(stage)
        for step in stage.logged.steps:
            result.append(
                CompileStage(stage.logged, result[-1], stage.side, piece=stage.piece, step=step)
            )
        tips[stage] = result[-1]
    return result


def _continues(kind: str, previous: str) -> bool:
    """Return whether a graph of this kind is the previous graph after some passes."""
    if kind in ("before_joint_graph", "after_joint_graph"):
        return "joint" in previous or previous.startswith("aot_inference_graph")
    return kind.startswith(previous + "_") or previous.startswith(kind + "_pre")


def _lane_of(logged: LoggedGraph, lanes: list[_Lane], front: CompileStage | None) -> _Lane:
    backward = "tangents_" in logged.inputs
    # The latest first: backward runs through the pieces of a model in reverse.
    free = [lane for lane in reversed(lanes) if logged.kind not in lane.kinds]
    alike = [lane for lane in free if lane.inputs == logged.inputs]
    # Freezing, for one, changes the placeholders.
    alike = alike or [lane for lane in free if (lane.side == "backward") == backward]
    if alike:
        return alike[0]
    side = "backward" if backward else "forward" if "primals_" in logged.inputs else ""
    lanes.append(_Lane(None, side, logged.inputs, None if backward else front))
    return lanes[-1]


def _side(lane: _Lane) -> str:
    return (lane.source and lane.source.side) or lane.side
