"""Matches the arguments of a call to a graph's placeholders."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from torch import fx

from ...schema.errors import FxvizError
from .compat import pytree_info, tree_leaves
from .nesting import Convention, Nest, flatten


class Signature:
    """The inputs that a graph's caller gives. `lifted` names those that its program gives."""

    def __init__(
        self,
        graph: fx.Graph,
        program: Any = None,
        lifted: Container[str] = (),
        convention: Convention | None = None,
    ) -> None:
        """`convention` is that of the call which a graph was recorded from."""
        self.convention = convention
        self.nodes = [n for n in graph.find_nodes(op="placeholder") if n.name not in lifted]
        self.parameters = [(str(node.target), node.args) for node in self.nodes]
        # Export, make_fx and Dynamo flatten nested inputs into one placeholder per leaf.
        info: Any = pytree_info(graph)
        self.program, self.info = program, info
        self.flat = bool(program or info)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[fx.Node, Any]:
        if self.convention and set(self.convention.keywords) == set(kwargs):
            ordered = {name: kwargs[name] for name in self.convention.keywords}
            tensors, nest = flatten((tuple(args), ordered))
            if len(tensors) == len(self.nodes):
                _check_settings(nest, self.convention.inputs)
                return dict(zip(self.nodes, tensors, strict=True))
        if self.flat:
            order = self._keyword_order()
            same = set(order) == set(kwargs)
            flat = tree_leaves((tuple(args), [kwargs[name] for name in order]))
            if same and len(flat) == len(self.nodes):
                return dict(zip(self.nodes, flat, strict=True))
        rest, named, values = list(args), dict(kwargs), []
        for name, default in self.parameters:
            value: Any
            if name.startswith("**"):
                value, named = named, {}
            elif name.startswith("*"):
                value, rest = tuple(rest), []
            elif rest:
                value = rest.pop(0)
            elif name in named:
                value = named.pop(name)
            elif default:
                value = default[0]
            else:
                break
            values.append(value)
        if rest or named or len(values) < len(self.nodes):
            names = [name for name, _ in self.parameters]
            listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
            raise FxvizError(
                f"The graph takes {len(names)} inputs ({listed}), which {len(args)} positional "
                f"and {len(kwargs)} keyword arguments do not fit. Pass one value for each."
            )
        return dict(zip(self.nodes, values, strict=True))

    @property
    def results(self) -> Nest | None:
        """How the caller's results are nested, where the graph gives them as a flat list."""
        if self.convention:
            return self.convention.results
        spec = (
            (self.program.call_spec if self.program else self.info).out_spec if self.flat else None
        )
        return Nest.of_spec(spec) if spec else None

    def _keyword_order(self) -> list[str]:
        # Asked for late, since `call_spec` makes a new class each time.
        spec = (self.program.call_spec if self.program else self.info).in_spec
        if not spec or spec.num_children != 2:
            return []
        _, keywords = spec.unflatten([None] * spec.num_leaves)
        return list(keywords) if isinstance(keywords, dict) else []


def _check_settings(given: Nest, recorded: Nest) -> None:
    if given.settings and given.settings != recorded.settings:
        raise FxvizError(
            f"The graph was recorded with the settings {recorded.settings} beside its tensors, "
            f"and they are now {given.settings}. Pass the same ones, or load the model again."
        )
