"""Chooses how to capture a model's graph, and says on the graph how it was made.

`capture="auto"` records one call, and skips its costly ops. It exports the model for what only
export gives, and records a call after all if export refuses.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx

from ...fx.bodies import has_graph
from ...fx.compat import FakeTensor, outside_modes
from ...fx.facts import note_model
from ...fx.nesting import Convention, flatten
from ...fx.origins import parse_frames
from ...fx.snapshot import ASSUMED_KEY, snapshot_of
from ...fx.sources import failure_at, read_fx
from ...fx.state import EagerModel, State, restored
from ...model.bulk import in_bulk, make_old
from ...model.errors import FxvizError, sentence
from ...model.finding import READER, Finding, user_frame
from ...model.graph import Graph
from ...model.privacy import public
from ...model.request import Request
from ...report import listed
from .modes import NeedsExport
from .run import EagerRun, RunOptions, check_fit, name_of, run_once
from .skipping import NeedsValues
from .tracing import Cause, cause_of, export, stopped_export, trace_symbolically
from .wrappers import has_subclass_weights, put_on_one_device, unwrapped

_ONE_RUN = "This graph shows the path of one run"
_TRY_RUNNING = 'Pass capture="run" to record one real call instead.'


def is_model(source: Any, request: Request) -> bool:
    """Whether a source needs capturing. A GraphModule does only if `capture=` names a way."""
    if has_graph(source):
        return request.capture != "auto"
    is_graph = isinstance(source, type | torch.export.ExportedProgram | tuple)
    return callable(source) and not is_graph


@outside_modes()
def capture(source: Any, request: Request) -> Graph:
    """Capture the graph of a module, function or method."""
    request.use("capture", "example_inputs", "example_kwargs")
    model = unwrapped(source)
    with in_bulk():
        eager = EagerModel(model)
    graph = _captured(model, request, eager.state if isinstance(model, torch.nn.Module) else None)
    graph.extras[EagerModel] = eager
    note_model(graph, model)
    return graph


def _captured(model: Any, request: Request, kept: State | None) -> Graph:
    if not request.has_examples:
        _check_needs_no_examples(model, request)
    if request.capture == "run":
        return _read_run(model, run_once(model, request, RunOptions(kept=kept)), None)
    if request.capture == "auto":
        return _auto(
            model, request, RunOptions(like_export=isinstance(model, torch.nn.Module), kept=kept)
        )
    if request.capture == "export" and not isinstance(model, torch.nn.Module):
        raise FxvizError(f"{_not_a_module(model)} {_TRY_RUNNING}")
    try:
        traced = (
            _exported(model, request) if request.capture == "export" else trace_symbolically(model)
        )
    except Exception as error:
        if request.has_examples:
            check_fit(model, request)
        tracer = "torch.export" if request.capture == "export" else "torch.fx.symbolic_trace"
        cause = cause_of(error)
        raise FxvizError(
            f"{tracer} failed on {name_of(model)} with {cause.text}{cause.where} {_TRY_RUNNING}"
        ) from error
    if request.capture == "symbolic" and request.has_examples:
        check_fit(model, request)
    return _read_traced(traced, request)


def _check_needs_no_examples(model: Any, request: Request) -> None:
    if request.capture == "symbolic":
        return
    try:
        if not isinstance(model, torch.nn.Module):
            return check_fit(model, request)
    except FxvizError:
        pass
    kind = "an nn.Module" if isinstance(model, torch.nn.Module) else "a function"
    raise FxvizError(
        f"{name_of(model)} is {kind}, which has no graph until it is traced. "
        "Pass example_inputs=(x, ...), or trace it first with torch.fx.symbolic_trace()."
    )


def _not_a_module(model: Any) -> str:
    return f"torch.export takes only an nn.Module, which {name_of(model)} is not."


def _exported(model: torch.nn.Module, request: Request) -> torch.export.ExportedProgram:
    with restored(model):
        # Export stops inside FSDP2's hooks, which would leave the model unable to run.
        put_on_one_device(model, gather=False)
        program = export(model, request)
    request.use("dynamic_shapes")
    return program


def _auto(model: Any, request: Request, options: RunOptions) -> Graph:
    export_or_run = functools.partial(_export_or_run, model, request, options)
    if request.dynamic_shapes is not None:
        return export_or_run("dynamic shapes")
    if not isinstance(model, torch.nn.Module):
        return _read_call(model, _one_call(model, request, options), None)
    if request.prefers_export:
        return export_or_run(None)
    if has_subclass_weights(model):
        return export_or_run("whole ops on the tensor subclass of its weights")
    try:
        may_export = not _may_return_cache(model, request)
        run = _one_call(model, request, options._replace(may_export=may_export))
    except NeedsExport as stop:
        return export_or_run(stop.args[0])
    if run.failure and _is_on_meta(run):
        return export_or_run("this model's graph on the meta device")
    return _read_call(model, run, None)


def _one_call(model: Any, request: Request, options: RunOptions) -> EagerRun:
    """Record a call without its costly ops, or else with them if their values are needed."""
    with contextlib.suppress(NeedsValues):
        return run_once(model, request, options._replace(skips=True))
    return run_once(model, request, options)


def _is_on_meta(run: EagerRun) -> bool:
    sources = (run.graph.find_nodes(op=op, sort=False) for op in ("placeholder", "get_attr"))
    values = (node.meta.get("val") for nodes in sources for node in nodes)
    return any(isinstance(each, FakeTensor) and each.fake_device.type == "meta" for each in values)


def _export_or_run(model: Any, request: Request, options: RunOptions, wanted: str | None) -> Graph:
    """Export a model, or record a call if export refuses. `wanted` is what only export gives."""
    run = functools.cache(lambda: _one_call(model, request, options))
    if not isinstance(model, torch.nn.Module):
        return _read_call(model, run(), Cause(_not_a_module(model)))
    # Run the model first, since export would trace all of it before refusing a KV cache.
    results = run().convention.results if _may_return_cache(model, request) else None
    if results and results.records:
        returned = results.records[0].__name__
        cause = Cause(
            f"torch.export cannot take {name_of(model)}, since it returns a {returned}, which is "
            "not a pytree. Pass use_cache=False among its inputs to export it.",
            in_results=True,
        )
    else:
        try:
            program = _exported(model, request)
        except Exception as error:
            cause = cause_of(error, model)
            cause = cause._replace(
                text=public(f"torch.export failed on {name_of(model)} with ") + cause.text
            )
        else:
            graph = read_fx(program, request)
            if wanted:
                title = f"This graph is from torch.export, since only that gives {wanted}."
                _say_how(graph, title, "No values were computed.")
            return graph
    is_asked_for = request.dynamic_shapes is not None or request.prefers_export
    return _read_call(model, run(), cause if is_asked_for else None)


def _read_call(model: Any, run: EagerRun, cause: Cause | None) -> Graph:
    graph, name = _read_run(model, run, cause), name_of(model)
    if run.has_skipped:
        title = f"This graph is one call of {name} on fake tensors, so no values were computed."
        detail = "Only its cheapest ops were run, and an error that depends on data may be missed."
        _say_how(graph, title, detail, 'Pass capture="run" to compute it all.')
    elif _is_on_meta(run):
        title = f"This graph is one call of {name} on meta tensors, so no values were computed."
        _say_how(graph, title)
    elif not graph.findings.get(READER):
        _say_how(graph, f"This graph is one real run of {name}, on the example inputs.")
    return graph


def _say_how(graph: Graph, *sentences: str) -> None:
    title, detail, advice = map(public, (*sentences, "", "")[:3])
    Finding("unchecked", "info", title, detail, advice, graph, in_warnings=False).add_to([])


def _may_return_cache(model: torch.nn.Module, request: Request) -> bool:
    """Whether a `transformers` model is set to return its KV cache."""
    configured = getattr(getattr(model, "config", None), "use_cache", False)
    return request.kwargs.get("use_cache", configured) is True


def _read_traced(traced: Any, request: Request) -> Graph:
    graph = read_fx(traced, request)
    if request.has_examples and isinstance(traced, torch.fx.GraphModule):
        _, inputs = flatten((request.args, request.kwargs))
        snapshot_of(graph).examples = Convention(inputs, tuple(request.kwargs))
    return graph


@in_bulk()
def _read_run(model: Any, run: EagerRun, cause: Cause | None) -> Graph:
    _assume_flags(run)
    graph = read_fx(run.graph, Request(), owner=run.owner, convention=run.convention)
    for live, notes in run.notes.items():
        graph.find(live).notes += tuple(notes)
    if finding := _finding_of_run(model, graph, run, cause):
        finding.add_to(graph.warnings, first=True)
    make_old()
    return graph


def _finding_of_run(model: Any, graph: Graph, run: EagerRun, cause: Cause | None) -> Finding | None:
    """Say where the model raised, or else why its graph holds only the path of one run."""
    if run.failure:
        node = graph.find(run.failure[0])
        raised = public(f"{name_of(model)} raised ") + sentence(run.failure[1])
        where = Cause("", node.source).where
        return failure_at(
            node, run.failure[1], raised + where, public(f"It is drawn up to {node.id!r}.")
        )
    text = f"{_ONE_RUN} instead."
    # A value that comes only from `arange` and its like is the same in every call.
    reads = _fed_by(run.graph, run.reads, lambda n: n.op != "call_function" or _is_random(n))
    if names := [repr(live.name) for live in reads]:
        text = f"{_ONE_RUN}: Python read the value of {listed(names)}, "
        text += "so other inputs may take another path."
    if cause:
        return stopped_export(graph, cause, run.reads, public(text))
    if not reads:
        return None
    source = user_frame([graph.find(live) for live in reads])
    warns = any(ASSUMED_KEY not in live.meta for live in reads)
    return Finding("unchecked", "info", public(text), graph=graph, source=source, in_warnings=warns)


def _assume_flags(run: EagerRun) -> None:
    """Mark the flags that an installed library branched on, as `transformers` does on a mask.

    A healthy model has these, so they are asserted when the graph is called and are no warning.
    """
    drawn = _fed_by(run.graph, run.flags, _is_random)
    for node, value in run.flags.items():
        innermost = (frames[-1] for trace in run.reads[node] if (frames := parse_frames(trace)))
        in_library = node not in drawn and all("-packages" in frame.file for frame in innermost)
        # `torch.distributions` validates its arguments with this op.
        if in_library or node.name.startswith("_is_all_true"):
            node.meta[ASSUMED_KEY] = value


def _is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _fed_by(
    graph: fx.Graph, nodes: Collection[fx.Node], is_source: Callable[[fx.Node], bool]
) -> list[fx.Node]:
    """Keep the nodes that are sources, or that depend on one."""
    fed: set[fx.Node] = set()
    unseen = set(nodes)
    for node in graph.nodes:
        if not unseen:
            break
        unseen.discard(node)
        if is_source(node) or not fed.isdisjoint(node.all_input_nodes):
            fed.add(node)
    return [node for node in nodes if node in fed]
