"""Every private name of torch that explaining a pattern needs. Each has a test of its own.

When a release of torch moves one, this is the file to change.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from torch import DispatchKey, fx

from ..fx.compat import OpOverload


def is_composite(target: Any) -> bool:
    """Whether ATen defines an operator by other operators, which decomposing puts in its place."""
    return (
        isinstance(target, OpOverload)
        and target.namespace == "aten"
        and target.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd)
        and any("Tensor" in str(result.type) for result in target._schema.returns)
    )


def inductor_matcher() -> Any:
    """Inductor's module of patterns, or None. It takes seconds to import, so we never do."""
    return sys.modules.get("torch._inductor.pattern_matcher")


def inductor_skips(node: fx.Node) -> bool:
    """Whether a pass tries no pattern at this node, as for a complex or a sparse tensor."""
    skips = inductor_matcher().fallback_node_due_to_unsupported_type
    return bool(skips(node, allow_cpu_inputs=False))


@contextlib.contextmanager
def as_in_a_compile(graph: fx.Graph) -> Iterator[None]:
    """Gives checks the fake mode that they expect, and keeps them from adding guards."""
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
    """The `search_fn` and `extra_check` behind a check that `register_replacement` made."""
    if getattr(check, "__qualname__", "") != "register_replacement.<locals>.check_fn":
        return {}
    return dict(inspect.getclosurevars(check).nonlocals)


def watch_retracing(match: Any) -> list[Any]:
    """A list that gains the exact pattern, if a check that is given this match traces one.

    `register_replacement` first matches with every number ignored. Its check then traces the
    pattern again with the graph's shapes, and asks the match for its outputs to try that one.
    """
    found: list[Any] = []
    outputs = match.output_nodes()

    def output_nodes() -> Any:
        found.extend(filter(None, [sys._getframe(1).f_locals.get("specific_pattern")]))
        return outputs

    match.output_nodes = output_nodes
    return found
