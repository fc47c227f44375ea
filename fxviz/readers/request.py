"""What the user passed beside a source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..schema.errors import FxvizError
from ..schema.graph import Graph


@dataclass(frozen=True)
class Request:
    example_inputs: Any = None
    example_kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    # For NIR: the simulation's time step in seconds.
    dt: float | None = None
    # The stage before. Its program still says which inputs are weights, when a pass returns
    # only a GraphModule, and its nodes need not be read again unless they have changed.
    earlier: Graph | None = None

    def __post_init__(self) -> None:
        if self.example_kwargs is not None and not isinstance(self.example_kwargs, Mapping):
            kind = type(self.example_kwargs).__name__
            raise FxvizError(f"example_kwargs is a {kind}. Pass a dict from names to values.")

    @property
    def has_examples(self) -> bool:
        return self.example_inputs is not None or self.example_kwargs is not None

    @property
    def args(self) -> tuple[Any, ...]:
        inputs = self.example_inputs
        if inputs is None or isinstance(inputs, Mapping):
            return ()
        return tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)

    @property
    def kwargs(self) -> dict[str, Any]:
        """A mapping in place of `example_inputs`, as a tokenizer returns, is keywords too."""
        inputs = self.example_inputs if isinstance(self.example_inputs, Mapping) else {}
        return {**inputs, **(self.example_kwargs or {})}
