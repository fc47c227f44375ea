"""A saved node's metadata: its module, its source lines and the nodes that it came from."""

from __future__ import annotations

import json
import re

from ...schema.graph import Node
from ...schema.parts import Frame, Scope
from ..fx.frames import parse_frames
from .values import Json

_LONGEST = 400
# A path such as `layers.slice(None, 2, None).0` has commas of its own.
_COMMA = re.compile(r",(?![^()]*\))")


class ContextReader:
    def __init__(self) -> None:
        # By node id: each ancestor's name, with the id that its graph had when it was saved.
        self.origins: dict[str, list[tuple[int, str]]] = {}
        self._frames: dict[str, list[Frame]] = {}
        self._by_stack: dict[str, Scope | None] = {"": None}
        self._by_path: dict[str, Scope] = {}

    def read(self, node: Node, metadata: Json) -> None:
        for key, text in metadata.items():
            if key == "stack_trace":
                if text not in self._frames:
                    self._frames[text] = parse_frames(text)
                node.source = self._frames[text]
            elif key == "nn_module_stack":
                node.scope = self._scope(text)
            else:
                if key == "torch_fn":
                    text = repr(tuple(text.split(";")))
                elif key == "from_node":
                    text = self._ancestry(node, json.loads(text) or [])
                node.meta[key] = str(text) if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"

    def named(self, path: str) -> Scope | None:
        """The scope of a module that is known by its path alone, as a weight's owner is."""
        if not path:
            return None
        return self._by_path.get(path) or Scope(self.named(path.rpartition(".")[0]), path)

    def _scope(self, stack: str) -> Scope | None:
        if stack not in self._by_stack:
            outer, _, entry = stack.rpartition(";")
            parent = self._scope(outer)
            key, path, kind = _COMMA.split(entry, maxsplit=2)
            call = key.rpartition("@")[2] if "@" in key else ""
            scope = Scope(parent, path, kind, int(call) if call.isdecimal() else 0)
            if parent is not None and parent.path == path:
                scope = parent
            self._by_stack[stack] = scope
            self._by_path.setdefault(path, scope)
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
