"""Matches the arguments of a call to a graph's placeholders."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from torch import fx

from ..model.errors import FxvizError
from .compat import TreeSpec, children_of, pytree_info, tree_flatten
from .nesting import Convention, Nest, flatten


class Signature:
    """The inputs that a graph's caller must pass.

    `lifted` names the weights among its placeholders.
    """

    def __init__(
        self,
        graph: fx.Graph,
        program: Any = None,
        lifted: Container[str] = (),
        convention: Convention | None = None,
    ) -> None:
        """`convention` describes the call that the graph was recorded from, if any."""
        self.convention = convention
        inputs = graph.find_nodes(op="placeholder")
        self.nodes = [n for n in inputs if n.name not in lifted and n not in self.fixed]
        self.parameters = [(str(node.target), node.args) for node in self.nodes]
        # Export, make_fx and Dynamo flatten nested inputs into one placeholder per leaf.
        info: Any = pytree_info(graph)
        self.program, self.info = program, info
        self.flat = bool(program or info)

    @property
    def fixed(self) -> Mapping[fx.Node, Any]:
        """The recorded inputs that are not tensors, which a caller need not pass."""
        return self.convention.fixed if self.convention else {}

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[fx.Node, Any]:
        if self.convention and set(self.convention.keywords) == set(kwargs):
            ordered = {name: kwargs[name] for name in self.convention.keywords}
            tensors, nest = flatten((tuple(args), ordered))
            if len(tensors) == len(self.nodes):
                _check_settings(nest, self.convention.inputs)
                return self._by_keys(tensors, nest, self.convention.inputs)
        if self.flat:
            # Read late, since `call_spec` makes a new class each time.
            spec = (self.program.call_spec if self.program else self.info).in_spec
            order = _keywords(spec)
            if set(order) == set(kwargs):
                flat, given = tree_flatten((tuple(args), {name: kwargs[name] for name in order}))
                if len(flat) == len(self.nodes):
                    return self._by_keys(flat, Nest.of_spec(given), Nest.of_spec(spec or given))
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
        """How the caller's results are nested, if the graph returns them as a flat list."""
        if self.convention:
            return self.convention.results
        spec = (
            (self.program.call_spec if self.program else self.info).out_spec if self.flat else None
        )
        return Nest.of_spec(spec) if spec else None

    def _by_keys(self, values: list[Any], given: Nest, recorded: Nest) -> dict[fx.Node, Any]:
        """Match values to placeholders by dict key, or by position if they came with no keys."""
        keys = given.keys
        ordered = recorded.ordered(values, keys) if any(keys) else values
        if ordered is None and any(recorded.keys):
            mine, theirs = (
                ", ".join(dict.fromkeys(filter(None, n.keys))) for n in (recorded, given)
            )
            raise FxvizError(
                f"The graph's inputs have the keys {mine}, and those given have {theirs}. "
                "Pass the same ones."
            )
        return dict(zip(self.nodes, ordered or values, strict=True))


def _keywords(spec: TreeSpec | None) -> list[str]:
    """List a spec's keyword names. As in torch, only a tuple and a dict mean `(args, kwargs)`."""
    if not spec or [each.type for each in children_of(spec)] != [tuple, dict]:
        return []
    return list(children_of(spec)[1].context)


def _check_settings(given: Nest, recorded: Nest) -> None:
    if given.settings and given.settings != recorded.settings:
        raise FxvizError(
            f"The graph was recorded with the settings {recorded.settings} beside its tensors, "
            f"and they are now {given.settings}. Pass the same ones, or load the model again."
        )
