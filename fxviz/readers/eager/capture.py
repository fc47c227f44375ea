"""Chooses how to capture a model's graph, and warns when it falls back to another way.

`capture="auto"` tries `torch.export`, then `symbolic_trace`, and then runs the model.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from ...fx.bodies import has_graph
from ...fx.compat import outside_modes
from ...fx.facts import note_model
from ...fx.nesting import Convention, flatten
from ...fx.snapshot import snapshot_of
from ...fx.sources import failure_at, read_fx
from ...fx.state import EagerModel
from ...model.errors import FxvizError, sentence
from ...model.finding import Finding, user_frame
from ...model.graph import Graph
from ...model.privacy import public
from ...model.request import Request
from .compat import uncompiled
from .run import EagerRun, check_fit, name_of, run_once
from .tracing import Cause, cause_of, export, stopped_export, trace_symbolically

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
    model = _unwrapped(source)
    graph = _captured(source, model, request)
    graph.extras[EagerModel] = EagerModel(model)
    note_model(graph, model)
    return graph


def _captured(source: Any, model: Any, request: Request) -> Graph:
    if not request.has_examples:
        _check_needs_no_examples(model, request)
    if request.capture == "run":
        return _read_run(model, run_once(model, request), None)
    if request.capture == "auto":
        return _auto(model, request, _why_untraceable(source, model))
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


def _unwrapped(source: Any) -> Any:
    """Unwrap `torch.compile` and DDP. DDP's own `forward` would wait for the other ranks."""
    inner = uncompiled(source)
    if isinstance(inner, torch.nn.parallel.DistributedDataParallel):
        inner = inner.module
    return source if inner is source else _unwrapped(inner)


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


def _why_untraceable(source: Any, model: Any) -> str | None:
    """Say why neither tracer can take the model, or return None if one may."""
    if not isinstance(model, torch.nn.Module):
        return _not_a_module(model)
    if isinstance(uncompiled(source), torch.nn.parallel.DistributedDataParallel):
        return "torch.export cannot trace DistributedDataParallel, though it may take its `module`."
    return None


def _exported(model: torch.nn.Module, request: Request) -> torch.export.ExportedProgram:
    program = export(model, request)
    request.use("dynamic_shapes")
    return program


def _auto(model: Any, request: Request, refusal: str | None) -> Graph:
    run = functools.cache(lambda: run_once(model, request))
    if refusal:
        return _read_run(model, run(), Cause(refusal))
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
            return read_fx(program, request)
    try:
        graph = _read_traced(trace_symbolically(model), request)
    except Exception:
        return _read_run(model, run(), cause)
    instead = public("This graph is from torch.fx.symbolic_trace instead.")
    stopped_export(graph, cause, {}, instead).add_to(graph.warnings, first=True)
    return graph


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


def _read_run(model: Any, run: EagerRun, cause: Cause | None) -> Graph:
    graph = read_fx(run.graph, Request(), owner=run.owner, convention=run.convention)
    for live, notes in run.notes.items():
        graph.find(live).notes += tuple(notes)
    if finding := _finding_of_run(model, graph, run, cause):
        finding.add_to(graph.warnings, first=True)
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
    if names := [repr(live.name) for live in run.reads]:
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        text = f"{_ONE_RUN}: Python read the value of {listed}, "
        text += "so other inputs may take another path."
    if cause:
        return stopped_export(graph, cause, run.reads, public(text))
    nodes = [graph.find(live) for live in run.reads]
    return (
        Finding("unchecked", "info", public(text), graph=graph, source=user_frame(nodes))
        if names
        else None
    )
