"""Hears the passes of a lowering: to Edge, partitioning, each backend's own, and to ExecuTorch."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..fx.partitions import mark_delegation
from ..fx.snapshot import snapshot_of
from ..model.graph import Graph
from ..ops.backends import backend_name
from ..recording.patching import Method, surround
from ..recording.torch_passes import Call, PassListener, first_argument
from ..recording.tracker import Pass, Result, Tracker
from . import compat
from .compat import DROPPING_MANAGER, PARTITION

_PROGRAM_PASS = Method("executorch.exir.pass_base", "ExportedProgramPassBase", "__call__")
_SPEC_PROP = Method("executorch.exir.passes.spec_prop_pass", "SpecPropPass", "__call__")
_MEMORY = Method("executorch.exir.passes.memory_planning_pass", "MemoryPlanningPass", "run")
_TO_BACKEND = Method("executorch.exir.backend.backend_api", "", "to_backend")
_PRESERVE = Method(compat.PROGRAM, "", compat.PRESERVE_OPS)
_BACKENDS = Method("executorch.exir.backend.backend_details", "", "BackendDetails")


class LoweringPasses(PassListener):
    def report_to(self, tracker: Tracker) -> None:
        super().report_to(tracker)
        # Partitioners and backends export and lower their patterns, some as they are imported.
        tracker.quiet_from.append(r"executorch\.(backends|exir)\..*(partition|pattern|passes)")

    def hooks(self) -> Mapping[Method, Callable[..., object]]:
        hooks: dict[Method, Callable[..., object]] = {
            _PROGRAM_PASS: self.own_call,
            _SPEC_PROP: self._one_pass,
            _MEMORY: self._one_pass,
            DROPPING_MANAGER: self._manager,
            PARTITION: self._partition,
            _TO_BACKEND: self._to_backend,
            _PRESERVE: self._preserve,
            Method(compat.PROGRAM, "", "edge_to_executorch_passes"): self._listed,
        }
        for owner, name in compat.PHASES:
            method = Method(compat.PROGRAM, owner, name)
            hooks[method] = functools.partial(self._phase, method)
        for module, name in compat.PLAIN_PASSES:
            hooks |= self.function(Method(module, "", name))
        return hooks

    def describe_part(self, stage: Graph) -> None:
        """A backend's own pass may keep part of the meaning in meta, where no run would see it."""
        folders = tuple(os.path.join(each, "") for each in sys.modules["executorch"].__path__)
        where = stage.made_by.where if stage.made_by else ""
        snapshot_of(stage).is_reference = not where or where.startswith(folders)

    def _phase(self, method: Method, call: Call, /, *args: Any, **kwargs: Any) -> None:
        emits = method.name == "to_executorch"
        what = Pass(method.name, compat.undecorated(method.find()), "phase", always=emits)
        given = _by_method(first_argument(what.function, args, kwargs))
        self.tracker.run(what, call, given, lambda done: Result(_by_method(done), emits and done))

    def _preserve(self, call: Call, /, name: str, program: Any, *_: Any, **__: Any) -> None:
        self.tracker.run(Pass(_PRESERVE.name, _PRESERVE.find()), call, program)

    def _one_pass(self, call: Call, each: Any, /, *args: Any, **kwargs: Any) -> None:
        given = args[0] if args else kwargs.get("graph_module")
        self.tracker.run(Pass.of(each)._replace(kind="opaque"), call, given)

    def _manager(self, call: Call, manager: Any, /, *args: Any, **kwargs: Any) -> None:
        self.run_manager(call, manager, args[0] if args else kwargs.get("exported_program"), True)

    def stand_in(self, each: Any, drops: bool = False) -> Any:
        # Their callers know these by their classes, whose own hooks hear them.
        classes = tuple(
            m._replace(owner="", name=m.owner).find() for m in (_PROGRAM_PASS, _SPEC_PROP)
        )
        return (
            each
            if isinstance(each, tuple(filter(None, classes)))
            else super().stand_in(each, drops)
        )

    def _listed(self, call: Call, /, *_: Any, **__: Any) -> None:
        """`to_executorch` calls these with no manager, and any of them may be a plain function."""
        passes = call()
        if self.tracker.is_inside("to_executorch"):
            passes[:] = map(self.stand_in, passes)

    def _partition(self, call: Call, partitioner: Any, /, *args: Any, **kwargs: Any) -> None:
        def leaves(done: Any) -> Result:
            return Result(done.tagged_exported_program, describe=functools.partial(_tag, done))

        what = Pass.of(partitioner)._replace(kind="opaque", always=True)
        self.tracker.run(what, call, args[0] if args else kwargs.get("exported_program"), leaves)

    def _to_backend(self, call: Call, first: Any, /, *rest: Any, **kwargs: Any) -> None:
        if not self.tracker.is_listening or self.tracker.is_inside("to_backend"):
            return
        is_whole = isinstance(first, str)  # A backend's name, and a program that is all for it.
        given = next(iter((*rest, *kwargs.values()))) if is_whole else first
        given = getattr(given, "method_to_edge_program", given)
        with contextlib.ExitStack() as stack:
            for backend in _BACKENDS.find().__subclasses__():
                method = Method(backend.__module__, backend.__name__, "preprocess")
                if getattr(sys.modules.get(method.module), method.owner, None) is backend:
                    around = functools.partial(self._preprocess, method)
                    stack.enter_context(surround(method, self, around))
            what = Pass("to_backend", _TO_BACKEND.find(), "phase", always=is_whole)
            self.tracker.run(what, call, given, _lowered)

    def _preprocess(self, method: Method, call: Call, /, *args: Any, **kwargs: Any) -> None:
        what = Pass(backend_name(method.owner), method.find(), "partition")
        self.tracker.run(what, call, first_argument(what.function, args, kwargs))


def _by_method(source: Any) -> Any:
    """A manager's or a dict's programs in their own order, which is the order of their passes."""
    return compat.programs_of(source) if hasattr(source, "methods") else source


def _lowered(done: Any) -> Any:
    if hasattr(done, "original_module"):
        return Result({"forward": done.original_module}, done)
    return done


def _tag(result: Any, graph: Graph) -> None:
    for node in graph.by_id.values():
        if node.partition in result.partition_tags:
            node.status = node.partition = None
    mark_delegation(graph, {tag: spec.backend_id for tag, spec in result.partition_tags.items()})
