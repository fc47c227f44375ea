"""The private names of torch that explaining a pattern needs. Each has a test."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from torch import DispatchKey, fx

from ..fx.compat import OpOverload


def is_composite(target: Any) -> bool:
    """Whether an ATen operator is defined by other operators, so that decomposing replaces it."""
    return (
        isinstance(target, OpOverload)
        and target.namespace == "aten"
        and target.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd)
        and any("Tensor" in str(result.type) for result in target._schema.returns)
    )


def inductor_matcher() -> Any:
    """Return Inductor's pattern matcher module if it is loaded. Importing it would take seconds."""
    return sys.modules.get("torch._inductor.pattern_matcher")


def inductor_reads_every_keyword() -> bool:
    """Whether a keyword that a pattern leaves out must have its default, as in torch 2.15."""
    return hasattr(inductor_matcher(), "_has_undeclared_non_default_kwarg")


def inductor_skips(node: fx.Node) -> bool:
    """Whether a pass tries no pattern at this node, as for a complex or a sparse tensor."""
    skips = inductor_matcher().fallback_node_due_to_unsupported_type
    return bool(skips(node, allow_cpu_inputs=False))


@contextlib.contextmanager
def as_in_a_compile(graph: fx.Graph) -> Iterator[None]:
    """Set the fake mode that Inductor's checks expect, and keep them from adding guards."""
    from torch._inductor.virtualized import V

    values = (node.meta.get("val", node.meta.get("example_value")) for node in graph.nodes)
    mode = next(filter(None, (getattr(value, "fake_mode", None) for value in values)), None)
    with contextlib.ExitStack() as stack:
        if mode:
            stack.enter_context(V.set_fake_mode(mode))
        if mode and mode.shape_env:
            stack.enter_context(mode.shape_env.suppress_guards())
        yield


def registered_with(check: Any) -> dict[str, Any]:
    """Return the variables, such as `search_fn`, behind a check from `register_replacement`."""
    if getattr(check, "__qualname__", "") != "register_replacement.<locals>.check_fn":
        return {}
    return dict(inspect.getclosurevars(check).nonlocals)


def watch_retracing(match: Any) -> list[Any]:
    """Return a list that receives the exact pattern, if a check traces one for this match.

    `register_replacement` first matches with every number ignored. Its check then traces the
    pattern again with the graph's shapes, and calls `match.output_nodes()` to try that one.
    """
    found: list[Any] = []
    outputs = match.output_nodes()

    def output_nodes() -> Any:
        found.extend(filter(None, [sys._getframe(1).f_locals.get("specific_pattern")]))
        return outputs

    match.output_nodes = output_nodes
    return found
