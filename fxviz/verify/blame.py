"""Finds the node that made a stage's results wrong.

A suspect is a node that adds an error of its own, and whose error reaches a wrong result. A
rewrite may change values on purpose and make up for it later, and a quantised model has noise in
every layer, so there can be several. The stage is then run again with each one's own error taken
out, and the one whose repair helps most is blamed.
"""

from __future__ import annotations

import math

import torch

from ..model.finding import user_frame
from ..model.graph import Node
from ..model.parts import Block, Frame, Histogram, Table
from ..model.privacy import private, public
from .distance import gaps, is_comparable, statistics, widened
from .results import OutputComparison, compare, values_of
from .runner import Blame
from .stage_run import NodeResult, StageRun
from .tolerance import Tolerance

# How many of the earliest suspects are repaired, and how many of the largest.
_MOST_REPAIRS = 3
_BINS = 40


def blame_difference(
    run: StageRun, comparison: OutputComparison, tolerance: Tolerance, is_lossy: bool = False
) -> Blame:
    """Find the node that made a run's results differ. Show its values, or the worst result's."""
    node = _cause(run, comparison, tolerance)
    values = comparison.faults_by_size[0].values
    blocks = _node_evidence(run, node) or (evidence(*values) if values else [])
    result = run.results.get(node.id)
    if result and is_lossy:  # The noise of a quantise and dequantise pair is its layer's.
        return Blame((run.pair_of(result) or (result,))[0].node.id, blocks=blocks)
    if result and (wrong := _wrong_input(run, result)):
        return Blame(wrong[0].id, blocks=wrong[1])
    source = _line_of_worst(run, comparison) if node.op == "output" else None
    return Blame(node.id, blocks=blocks, source=source)


def _line_of_worst(run: StageRun, comparison: OutputComparison) -> Frame | None:
    """Give the line that makes the worst result in the reference. The stage has lost that value."""
    reference, key = run.reference, comparison.faults_by_size[0].key
    if not (reference and reference.output and key):
        return None
    wanted = values_of(reference.output).get(key)
    makers = (id for id, value in reference.output.results if id and value is wanted)
    return user_frame([reference.graph[id] for id in makers])


def _wrong_input(run: StageRun, result: NodeResult) -> tuple[Node, list[Block]] | None:
    """Find a new node that hands a wrong value to an op which is itself as it was.

    Such a node has no counterpart, as the value that the reference wrote through a view has none.
    """
    own, reference = run.counterparts.get(result.node.id), run.reference
    twin = reference.results.get(own.ids[0]) if own and reference else None
    if not (reference and twin and twin.node.target == result.node.target):
        return None
    for mine, theirs in zip(result.plan.inputs, twin.plan.inputs, strict=False):
        given, source = run.source_of(mine), reference.results.get(theirs)
        read = reference.rewritten.get(theirs, {}).get(twin.node.id)
        if not (given and source and read) or not given.node.op.startswith("call"):
            continue
        if (
            read.tensors
            and given.actual.form == read.form
            and given.actual.error(read) > read.noise
        ):
            return given.node, evidence(given.actual.tensors[0], read.tensors[0])
    return None


def _error_without(run: StageRun, node: Node, tolerance: Tolerance) -> float:
    """Run the stage again with one node's own error removed, and give the error of its results."""
    again = StageRun(run.graph, run.counterparts, run.reference, run, node.id).run(run.batch)
    expected = run.reference.output if run.reference else None
    return (
        compare(again.output, expected, tolerance).error if again.output and expected else math.inf
    )


def _cause(run: StageRun, comparison: OutputComparison, tolerance: Tolerance) -> Node:
    output = run.graph.nodes[-1]
    faults = comparison.faults
    wrong = _wrong_ancestors(run, [fault.maker for fault in faults if fault.maker])
    suspects = [each for each in run.results.values() if each in wrong and _own_error(each)]
    has_writes = any(each.plan.exposed for each in run.results.values())
    if not wrong and not has_writes:
        return output  # Every value is right, so the wrong ones are returned.
    # A write through a view reaches a result by no edge.
    suspects = suspects or [each for each in run.results.values() if _own_error(each)]
    if len(suspects) == 1 and suspects[0] in wrong:
        return suspects[0].node
    tried = [
        *suspects[:_MOST_REPAIRS],
        *sorted(suspects, key=_own_error, reverse=True)[:_MOST_REPAIRS],
    ]
    left = {each: _error_without(run, each.node, tolerance) for each in suspects if each in tried}
    least = min(left.values(), default=math.inf)
    if least < 0.9 * comparison.error:
        return next(each.node for each, error in left.items() if error <= 1.1 * least)
    # No one repair helps, so there are several faults, or they are not in any node's value.
    if reaching := [each for each in suspects if each in wrong]:
        largest = max(map(_own_error, reaching))
        return next(each.node for each in reaching if _own_error(each) > 0.1 * largest)
    if drifted := [each for each in run.results.values() if each in wrong and each.expected]:
        return drifted[0].node
    holder = next((f.holder for f in faults if f.holder and not f.maker), None)
    return _edited_writer(run, run.graph[holder]) if holder else output


def _edited_writer(run: StageRun, holder: Node) -> Node:
    """Find an edited op that is given a piece of state, or else give the state's own node."""
    kept = {id for id, own in run.counterparts.items() if own.kept}
    return next((run.graph[id] for id in holder.users if id not in kept), holder)


def blame_failure(run: StageRun) -> Blame:
    """Blame the node that gave a failing one another shape or dtype, or else the failing one."""
    assert run.failure and run.failure.node
    failed = run.graph[run.failure.node]
    wrong = _wrong_ancestors(run, failed.inputs)
    misshapen = (
        each.node
        for each in run.results.values()
        if each in wrong
        and each.isolated
        and each.expected
        and each.isolated.form != each.expected.form
    )
    cause = next(misshapen, failed)
    text = public(f"{cause.id!r} gives another shape or dtype than in the reference.")
    return Blame(cause.id, "" if cause is failed else text, _node_evidence(run, cause))


def _own_error(result: NodeResult) -> float:
    """Give a node's own error as a share of its value's size, or 0 if rounding explains it."""
    error, expected = result.local_error, result.expected
    if error is None or expected is None:
        return 0
    if result.isolated and result.isolated.form != expected.form:
        return max(error / expected.scale, 1e-3)
    return error / expected.scale if error > expected.noise else 0


def _wrong_ancestors(run: StageRun, starts: list[str]) -> set[NodeResult]:
    """Find the nodes from which an error reaches `starts`, with no correct node on the way."""
    found: set[NodeResult] = set()
    pending, seen = list(starts), set(starts)
    for id in pending:
        result = run.results.get(id)
        if result is None:
            continue
        error, expected, node = result.error, result.expected, result.node
        if error is not None and expected:
            if error <= expected.noise and expected.form == result.actual.form:
                continue
            found.add(result)
        results = [ref for body in node.subgraphs for ref in body.results]
        outside = [ref.node for ref in (*results, node.outer) if ref]
        fresh = {*result.plan.inputs, *outside} - seen
        pending += fresh
        seen |= fresh
    return found


def _node_evidence(run: StageRun, node: Node) -> list[Block]:
    """Describe the first of a node's values that is not the reference's, if there is one."""
    result = run.results.get(node.id)
    if not result or not result.expected:
        return []
    pairs = zip(result.actual.tensors, result.expected.tensors, strict=False)
    return next((evidence(a, b) for a, b in pairs if a.dtype != b.dtype or not a.equal(b)), [])


def evidence(actual: torch.Tensor, expected: torch.Tensor) -> list[Block]:
    """Describe two values for the inspector: ranges, histograms and the worst element."""
    pair = actual, expected
    found = [statistics([tensor]) for tensor in pair]
    rows = [("dtype", *(str(t.dtype).removeprefix("torch.") for t in pair))]
    rows.append(("shape", *("×".join(map(str, t.shape)) or "scalar" for t in pair)))
    rows += [(name, *(f"{s.get(name, math.nan):.6g}" for s in found)) for name in ("min", "max")]
    rows.append(("NaNs", *(f"{s['nan_count']:,}" for s in found)))
    a, b = map(widened, pair)
    if is_comparable(*pair) and a.numel():
        gap = gaps(*pair)
        index = [int(i) for i in torch.unravel_index(gap.argmax(), gap.shape)] if gap.dim() else []
        rows.append(
            (f"worst, at {index}", *(private(f"{float(t[tuple(index)]):.6g}") for t in (a, b)))
        )
    blocks: list[Block] = [
        public(Table("Against the reference", tuple(rows), ("", "here", "reference")))
    ]
    finite = [tensor[tensor.isfinite()] for tensor in (a, b)]
    if (both := torch.cat(finite)).numel() and (low := float(both.min())) < (
        high := float(both.max())
    ):
        for title, tensor in zip(("Values here", "Values in the reference"), finite, strict=True):
            counts = torch.histc(tensor, _BINS, low, high) if math.isfinite(high - low) else None
            if counts is not None:
                blocks.append(Histogram(title, low, high, tuple(map(int, counts))))
    return blocks
