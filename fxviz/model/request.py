"""What the user passed beside a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .errors import FxvizError, suggest
from .graph import Graph

_CAPTURES = ("auto", "export", "symbolic", "run")


@dataclass(frozen=True)
class Request:
    """The arguments of `load` other than the source. `args` and `kwargs` are the examples."""

    example_inputs: Any = None
    example_kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    capture: str = "auto"
    # Keywords that only some system reads, such as `dt`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # The options that some reader has acted on. Copies of a Request share the set.
    used: set[str] = field(default_factory=set)
    # The stage before. Its program still says which inputs are weights, when a pass returns
    # only a GraphModule, and its nodes need not be read again unless they have changed.
    earlier: Graph | None = None
    # The other graphs of a comparison that have been read already.
    beside: Sequence[Graph] = ()
    # Whether a model will be linked to graphs from export, so that "auto" tries export first.
    prefers_export: bool = False

    def __post_init__(self) -> None:
        if self.example_kwargs is not None and not isinstance(self.example_kwargs, Mapping):
            kind = type(self.example_kwargs).__name__
            raise FxvizError(f"example_kwargs is a {kind}. Pass a dict from names to values.")
        if odd := [name for name in self.kwargs if not isinstance(name, str)]:
            raise FxvizError(f"A keyword input is named {odd[0]!r}. Use strings as the names.")
        if not isinstance(self.capture, str) or self.capture not in _CAPTURES:
            hint = suggest(self.capture, _CAPTURES)
            raise FxvizError(
                f"capture={self.capture!r} is not known. Use 'auto', 'export', 'symbolic' or "
                f"'run'.{hint}"
            )

    def use(self, *options: str) -> None:
        """Note that a reader used these options, so that no warning calls them ignored."""
        self.used.update(options)

    def option(self, name: str) -> Any:
        """Give one of `options`, or None, and note that it was used."""
        self.used.add(name)
        return self.options.get(name)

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
        """The keyword inputs. They include `example_inputs` if it is a tokenizer's mapping."""
        inputs = self.example_inputs if isinstance(self.example_inputs, Mapping) else {}
        return {**inputs, **(self.example_kwargs or {})}
