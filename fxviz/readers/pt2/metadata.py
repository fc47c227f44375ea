"""Reads a saved node's metadata: its module, its source lines and the nodes that it came from."""

from __future__ import annotations

import json
import re

from ...fx.origins import parse_frames
from ...model.assembler import Assembler
from ...model.graph import Node
from ...model.parts import Frame, Scope
from .values import Json

_MOST_COMMAS = 64
_LONGEST = 400
# A path such as `layers.slice(None, 2, None).0` has commas of its own.
_COMMA = re.compile(r",(?![^()]*\))")


class ContextReader:
    def __init__(self) -> None:
        # Maps a node's id to its ancestors, each as (saved graph id, node name).
        self.origins: dict[str, list[tuple[int, str]]] = {}
        self._frames: dict[str, list[Frame]] = {}
        self._by_stack: dict[str, Scope | None] = {"": None}

    def read(self, node: Node, metadata: Json, builder: Assembler) -> None:
        for key, text in metadata.items():
            if key == "stack_trace":
                if text not in self._frames:
                    self._frames[text] = parse_frames(text)
                node.source = self._frames[text]
            elif key == "nn_module_stack":
                node.scope = self._scope(text, builder)
            else:
                if key == "torch_fn":
                    text = repr(tuple(text.split(";")))
                elif key == "from_node":
                    text = self._ancestry(node, json.loads(text) or [])
                node.meta[key] = str(text) if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"

    def _scope(self, stack: str, builder: Assembler) -> Scope | None:
        if stack not in self._by_stack:
            outer, key, path, kind = _innermost(stack)
            parent = self._scope(outer, builder)
            self._by_stack[stack] = builder.called_scope(parent, path, kind, key)
        return self._by_stack[stack]

    def _ancestry(self, node: Node, sources: list[Json]) -> str:
        origins, pending = [], list(sources)
        while pending:
            source = pending.pop()
            origins.append((source["graph_id"], str(source["name"])))
            pending += source["from_node"]
        self.origins[node.id] = origins
        chains = []
        for source in sources:
            names = [source["name"]]
            while source["from_node"]:
                source = source["from_node"][0]
                if source["name"] != names[-1]:
                    names.append(source["name"])
            chains.append(" ← ".join(names))
        return ", ".join(chains)


def _innermost(stack: str) -> tuple[str, str, str, str]:
    """Split `key,path,class;key,path,class` into the outer entries and the last entry's parts.

    A module's name may hold either separator. Export ends each key with its path, which shows where
    to split.
    """
    rest, _, kind = stack.rpartition(",")
    comma = len(rest)
    for _ in range(min(rest.count(","), _MOST_COMMAS)):
        comma = rest.rindex(",", 0, comma)
        before, path = rest[:comma], rest[comma + 1 :]
        if 2 * len(path) > len(rest):
            break
        may_be_whole = ("," in path or ";" in path) and path in before
        if may_be_whole and (stem := re.sub(r"@\d+$", "", before)).endswith(path):
            outer, _, start = stem[: -len(path)].rpartition(";")
            if "," not in start:
                return outer, before[len(outer) + bool(outer) :], path, kind
    outer, _, entry = stack.rpartition(";")
    key, path, kind = _COMMA.split(entry, maxsplit=2)
    return outer, key, path, kind
