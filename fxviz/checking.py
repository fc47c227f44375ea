"""`fxviz.check`: compares what the user ships with the eager model, and places any fault."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from .api import compare, load
from .document import Document
from .model.contents import Contents
from .model.errors import FxvizError, guarded
from .verdict import Verdict

if TYPE_CHECKING:  # Importing these imports torch.
    from .verify.ends import Plan
    from .verify.runner import Batch


def check(
    model: Any,
    built: Any,
    inputs: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    batches: Iterable[Any] | None = None,
    tolerance: float | None = None,
    rtol: float | None = None,
    method: str | None = None,
) -> Verdict:
    """Run a built program and the eager model on the same inputs, and say whether they agree.

    The model, the program and the inputs are left as they were.

    Args:
        model: The eager module or function, which is the reference.
        built: What was made from it: a `torch.compile`d callable, an ExportedProgram or
            GraphModule, an edge or ExecuTorch program, the path of a `.pte`, a loaded AOTInductor
            package, a NIR graph, or any other callable.
        inputs: The positional inputs of one call.
        kwargs: Its keyword inputs.
        batches: Tuples of inputs, to run in place of one call.
        tolerance: How far a result may be from the model's. With neither this nor `rtol`, each
            result is judged by its own scale and dtype.
        rtol: How much further it may be, as a share of the model's value.
        method: Which method of an ExecuTorch program stands for the model. By default it is the
            one with the function's name, or else one that takes these inputs.

    Returns:
        The Verdict, with the `step` that goes wrong and the `source` line to blame.

    Raises:
        FxvizError: If the inputs do not fit, `built` takes other inputs than the model, or the
            model is not deterministic.

    Example:
        ```python
        verdict = fxviz.check(model, torch.export.export(model, (x,)), (x,))
        assert verdict.ok, verdict
        ```
    """
    from .quantization.noise import Noise
    from .verify.ends import EagerEnd
    from .verify.results import Tolerance
    from .verify.run import run_stages
    from .verify.runner import batches_of
    from .verify.selection import Selection, select

    if not callable(model):
        raise FxvizError(
            f"The model is a {type(model).__name__}, which cannot be called. "
            "Pass the eager module or function first, and then what was built from it."
        )
    if isinstance(inputs, Mapping):
        inputs, kwargs = (), {**inputs, **(kwargs or {})}
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    if spiking := _nir_document(model, built):
        return spiking.run(*args, kwargs=kwargs, batches=batches, tolerance=tolerance, rtol=rtol)
    allowed, given = Tolerance.of(tolerance, rtol), batches_of(args, kwargs or {}, batches)
    first = next(given)
    plan = _plan_for(model, built, first, method)
    document = plan.contents if isinstance(plan.contents, Document) else Document(plan.contents)
    runs_stages = plan.runs_stages and any(graph.snapshot for graph in document.graphs)
    selection = select(document, plan.method, None) if runs_stages else Selection([], [], [], {})
    eager = EagerEnd(model, plan.gradients)
    record = run_stages(
        document, selection, chain([first], given), allowed, Noise, eager, plan.ends, plan.rebuilt
    )
    recorded = (end.contents for end in plan.ends if end.contents)
    return Verdict(record, next(recorded, document))


def _plan_for(model: Any, built: Any, batch: Batch, method: str | None) -> Plan:
    """Ask each system in turn whether `built` is its own."""
    planners: list[Callable[[Any, Any, Batch], Plan | None]] = [
        partial(_plan_for_executorch, method=method),
        _plan_for_compile,
        _plan_for_graph,
        _plan_for_callable,
    ]
    for planner in planners:
        if plan := planner(model, built, batch):
            return plan
    raise FxvizError(
        f"built is a {type(built).__name__}, which cannot be run. Pass a compiled function, an "
        "exported or lowered program, the path of a .pte, a NIR graph or any callable."
    )


def _plan_for_executorch(model: Any, built: Any, batch: Batch, method: str | None) -> Plan | None:
    from .executorch.ends import RuntimeEnd, method_for, program_in
    from .verify.ends import Plan

    if not (found := program_in(built)):
        return None
    source, weights = found
    document = load(source)
    graph = method_for(model, document.graphs, batch, method)
    rebuilt = []
    if graph.snapshot and graph.path == ("forward",):
        args, kwargs = batch
        stages = {"captured": model, "built": source}
        document = compare(stages, example_inputs=args, example_kwargs=kwargs)
        rebuilt = document.graphs[:1]
        graph = next(each for each in document.graphs[1:] if each.path == graph.path)
    end = RuntimeEnd(graph, True, weights, lambda b, call: check(model, b, call[0], kwargs=call[1]))
    return Plan(document, [end], method="/".join(graph.path), rebuilt=rebuilt)


def _plan_for_compile(model: Any, built: Any, batch: Batch) -> Plan | None:
    import torch

    from .compile.checking.whole import end_for
    from .verify.ends import Plan
    from .verify.forked import has_process_group

    if not (end := end_for(model, built, batch, Document)):
        return None
    # Recording the compile would slow a healthy check, so the eager call shows its verdict.
    document = Document(Contents([]))
    if not has_process_group():  # There another call of the model might wait for other ranks.
        with guarded(document.warnings, "graphs"), torch.compiler.set_stance("force_eager"):
            document = load(model, batch[0], example_kwargs=batch[1], capture="run")
            end.record.graph = document.graphs[0]
    return Plan(document, [end], runs_stages=False, gradients=end.gradients)


def _plan_for_graph(model: Any, built: Any, batch: Batch) -> Plan | None:
    """Take a graph, or a module with narrower weights, whose graph shows which layer loses most."""
    import torch

    from .fx.interpreter import runnable
    from .verify.ends import End, Plan
    from .verify.lossy import has_narrower_weights

    is_program = isinstance(built, torch.export.ExportedProgram)
    is_graph = is_program or isinstance(built, torch.fx.GraphModule)
    if not is_graph and not has_narrower_weights(built, model):
        return None
    args, kwargs = batch
    stages = {"captured": model, "built": built}
    document = compare(stages, example_inputs=args, example_kwargs=kwargs)
    first, last = document.graphs
    runnable(last).check_inputs(args, kwargs)
    end = End("the built program", built.module() if is_program else built, last, "pass")
    end.is_lossy = not is_graph
    return Plan(document, [end], rebuilt=[first])


def _plan_for_callable(model: Any, built: Any, batch: Batch) -> Plan | None:
    from .verify.capture import FunctionEnd
    from .verify.ends import Plan

    if not callable(built):
        return None
    document = load(model, batch[0], example_kwargs=batch[1], capture="run")
    return Plan(document, [FunctionEnd(built, document.graphs[0])], runs_stages=False)


def _nir_document(model: Any, built: Any) -> Document | None:
    """Compare a spiking model with a NIR graph, at the time step that its library assumes."""
    from .nir.libraries import default_step
    from .nir.readers import LiveNir

    is_file = isinstance(built, str | os.PathLike) and os.fspath(built).lower().endswith(".nir")
    if isinstance(built, Document) and built.graphs and built.graphs[0].kind == "nir":
        return compare({"model": model, "NIR": built})
    if not (is_file or LiveNir().takes(built)):
        return None
    dt = default_step(model.modules()) if hasattr(model, "modules") else None
    return compare({"model": model, "NIR": built}, dt=dt)
