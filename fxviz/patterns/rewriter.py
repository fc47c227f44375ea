"""Runs patterns for `torch.fx.replace_pattern` with its own `SubgraphMatcher`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import fx
from torch.fx.passes.utils.matcher_utils import SubgraphMatcher

from ..fx.compat import outside_modes
from ..fx.state import traced_safely
from ..model.errors import FxvizError, one_line, sentence
from ..model.privacy import public
from .pattern_tree import MatchRefusal, PatternNode, Rule, attribute_of, name_of


def pattern_graph(pattern: Any) -> fx.Graph:
    if isinstance(pattern, fx.Graph):
        return pattern
    if isinstance(pattern, fx.GraphModule | torch.export.ExportedProgram):
        return pattern.graph
    if not callable(pattern):
        raise FxvizError(
            f"An object of type {type(pattern).__name__} is not a pattern. Pass a function, a "
            "GraphModule, an ExportedProgram, an Inductor pattern or a PatternMatcherPass."
        )
    if isinstance(pattern, type):
        raise FxvizError(f"The pattern {pattern.__name__} is a class. Pass an instance of it.")
    if not isinstance(pattern, torch.nn.Module | FunctionType):
        raise FxvizError(
            f"The pattern {name_of(pattern)} cannot be traced, since it is not a plain Python "
            "function. Write a function that calls it, with an argument for each input."
        )
    try:
        with outside_modes(), traced_safely(pattern):
            return fx.symbolic_trace(pattern).graph
    except Exception as error:
        raise FxvizError(
            f"The pattern {name_of(pattern)} cannot be traced: {sentence(one_line(error))} "
            "replace_pattern traces it with torch.fx.symbolic_trace, so it must not branch on a "
            "tensor. Rewrite it, or export it with example inputs and pass that."
        ) from error


class Rewrite(Rule):
    def __init__(
        self, pattern: Any, filters: Sequence[Callable[..., Any]], ignore_literals: bool
    ) -> None:
        self.graph, self.filters = pattern_graph(pattern), filters
        name = name_of(pattern) if hasattr(pattern, "__name__") else "pattern"
        _refuse_unusable(self.graph)
        self.matcher = SubgraphMatcher(self.graph, ignore_literals=ignore_literals)
        self._made: dict[fx.Node, PatternNode] = {}
        ends = [node for node in self.matcher.pattern_anchors if node.op != "placeholder"]
        if not ends:
            raise FxvizError("The pattern returns no op's result. Return what it computes.")
        super().__init__(name, list(map(self._convert, ends)), True, ignore_literals)
        self._end = ends[0]
        # The matcher drops overlaps before it calls filters, so a rejected match still blocks its
        # nodes.
        self._taken: dict[fx.Node, fx.Node] = {}

    def _convert(self, node: fx.Node) -> PatternNode:
        if known := self._made.get(node):
            return PatternNode("again", node.name, args=(known,)) if known.size else known
        if node.op == "placeholder":
            want = PatternNode("input", node.name)
        else:
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._convert)  # type: ignore[arg-type]
            want = PatternNode("op", node.name, node.op, [node.target], args, dict(kwargs))
            want.users = "any" if node in self.matcher.pattern_returning_nodes else "inside"
            want.holds = type(attribute_of(node)) if node.op == "get_attr" else None
        self._made[node] = want
        return want

    def run(self, graph: fx.Graph) -> list[str]:
        """Run the matcher and the filters, store their results, and return any warnings."""
        warnings: list[str] = []
        try:
            found = self.matcher.match(graph)
        except (KeyError, RuntimeError, AssertionError) as error:
            # This happens if the graph has no op at all for one of a pattern's several results.
            return [
                public("The matcher fails here, and so would replace_pattern: ") + one_line(error)
            ]
        for match in found:
            anchor = match.nodes_map[self._end]
            nodes = [n for own, n in match.nodes_map.items() if own.op != "placeholder"]
            self._taken.update(dict.fromkeys(nodes, anchor))
            for check in self.filters:
                try:
                    verdict = None if check(match, graph, self.graph) else public("rejected it")
                except Exception as error:
                    verdict = public("raised ") + one_line(error)
                    stops = public(", and replace_pattern would stop there.")
                    warnings = [public("A filter ") + verdict + stops]
                if verdict:
                    who = f"the filter {name_of(check)}"
                    text = public(f"The pattern fits at `{anchor}`, but {who} ") + verdict
                    self.refusals[anchor] = MatchRefusal("check", anchor, sentence(text))
                    break
            else:
                self.matches.append(nodes)
        return warnings

    def count_in(self, graph: fx.Graph) -> int:
        return len(self.matcher.match(graph))

    def why_not(self, anchor: fx.Node, nodes: Sequence[fx.Node]) -> MatchRefusal | None:
        if anchor in self.refusals:
            return self.refusals[anchor]
        if leak := _find_cycle(nodes):
            text = (
                f"`{leak[0]}` also feeds `{leak[1]}`, outside the pattern, and the match needs "
                "that result. Fusing it would make a cycle."
            )
            return MatchRefusal("extra_user", leak[0], public(text))
        for node in nodes:
            if earlier := self._taken.get(node):
                text = f"`{node}` is already part of the match that ends at `{earlier}`."
                if earlier in self.refusals:
                    text += " A filter refused that one, but only after overlaps were dropped."
                return MatchRefusal("overlap", node, public(text))
        return None


def _find_cycle(nodes: Sequence[fx.Node]) -> tuple[fx.Node, fx.Node] | None:
    """Find a node and its outside user that lead back into these nodes, making a cycle if fused."""
    inside, last = set(nodes), max(nodes)
    seen: set[fx.Node] = set()
    for node in nodes:
        for user in (user for user in node.users if user not in inside):
            waiting = [user]
            while waiting:
                if (each := waiting.pop()) in inside:
                    return node, user
                if each not in seen and each < last:
                    seen.add(each)
                    waiting += each.users
    return None


def _refuse_unusable(graph: fx.Graph) -> None:
    """Raise a clear error for a pattern that the matcher would reject with a vague one."""
    if not graph.find_nodes(op="output"):
        raise FxvizError("The pattern's graph has no output node. Give it one with graph.output().")
    for node in graph.nodes:
        if node.op == "placeholder" and not node.users:
            raise FxvizError(
                f"The pattern never uses its input {node.name!r}, so the matcher cannot bind it. "
                "Remove that input. Export leaves one behind for each number that it was given, "
                "and for each buffer that is not read."
            )
        if node.op != "output" and not node.users and not node.is_impure():
            raise FxvizError(
                f"The pattern never uses the result of {node.name!r}, and the matcher refuses dead "
                "code. Remove it, or return it."
            )
