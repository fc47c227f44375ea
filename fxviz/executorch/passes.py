"""Records the passes of a lowering: to Edge, partitioning, in each backend, and to ExecuTorch."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..fx.snapshot import snapshot_of
from ..model.graph import Graph
from ..ops.backends import backend_name, mark_delegation
from ..recording import patched
from ..recording.passes import Call, PassListener, first_argument
from ..recording.patched import Target
from ..recording.patching import around_call
from ..recording.tracker import Pass, Result, Tracker
from . import compat


class LoweringPasses(PassListener):
    def attach(self, tracker: Tracker) -> None:
        super().attach(tracker)
        # Partitioners and backends export and lower their patterns, some as they are imported.
        tracker.ignored_callers.append(r"executorch\.(backends|exir)\..*(partition|pattern|passes)")

    def hooks(self) -> Mapping[Target, Callable[..., object]]:
        hooks: dict[Target, Callable[..., object]] = {
            patched.PROGRAM_PASS: self.pass_object,
            patched.SPEC_PROP: self._one_pass,
            patched.MEMORY_PLANNING: self._one_pass,
            patched.PROGRAM_MANAGER: self._manager,
            patched.PARTITION: self._partition,
            patched.TO_BACKEND: self._to_backend,
            patched.PRESERVE_OPS: self._preserve,
            patched.FINAL_PASSES: self._final_passes,
        }
        for method in patched.LOWERING_PHASES:
            hooks[method] = functools.partial(self._phase, method)
        for method in patched.FUNCTION_PASSES:
            hooks |= self.function(method)
        return hooks

    def describe(self, stage: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        """Let fallbacks keep their reasons through the passes after lowering, which rename them."""
        for graph in stage:
            if graph.made_by and graph.made_by.phase[:1] in (("transform",), ("to_executorch",)):
                graph.keeps_decisions = True

    def describe_partition(self, stage: Graph) -> None:
        """Mark the stages of a backend's own passes, which may keep part of an op in its meta."""
        folders = tuple(os.path.join(each, "") for each in sys.modules["executorch"].__path__)
        where = stage.made_by.where if stage.made_by else ""
        snapshot_of(stage).is_reference = not where or where.startswith(folders)

    def _phase(self, method: Target, call: Call, /, *args: Any, **kwargs: Any) -> None:
        emits = method.name == "to_executorch"
        what = Pass(method.name, compat.undecorated(method.find()), "phase", always=emits)
        given = _by_method(first_argument(what.function, args, kwargs))
        self.tracker.run(what, call, given, lambda done: Result(_by_method(done), emits and done))

    def _preserve(self, call: Call, /, name: str, program: Any, *_: Any, **__: Any) -> None:
        self.tracker.run(
            Pass(patched.PRESERVE_OPS.name, patched.PRESERVE_OPS.find()), call, program
        )

    def _one_pass(self, call: Call, each: Any, /, *args: Any, **kwargs: Any) -> None:
        given = args[0] if args else kwargs.get("graph_module")
        self.tracker.run(Pass.of(each)._replace(kind="opaque"), call, given)

    def _manager(self, call: Call, manager: Any, /, *args: Any, **kwargs: Any) -> None:
        self.run_manager(call, manager, args[0] if args else kwargs.get("exported_program"), True)

    def wrap(self, each: Any, drops: bool = False) -> Any:
        # Callers check for these two classes, which are patched anyway.
        classes = (t._replace(name="").find() for t in (patched.PROGRAM_PASS, patched.SPEC_PROP))
        if isinstance(each, tuple(filter(None, classes))):
            return each
        return super().wrap(each, drops)

    def _final_passes(self, call: Call, /, *_: Any, **__: Any) -> None:
        """Wrap the passes that `to_executorch` runs with no manager. Some are plain functions."""
        passes = call()
        if self.tracker.is_inside("to_executorch"):
            passes[:] = map(self.wrap, passes)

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
            for backend in patched.PREPROCESS._replace(name="").find().__subclasses__():
                method = Target(backend.__module__, backend.__name__, "preprocess")
                if getattr(sys.modules.get(method.module), method.owner, None) is backend:
                    around = functools.partial(self._preprocess, method)
                    stack.enter_context(around_call(method, self, around))
            what = Pass("to_backend", patched.TO_BACKEND.find(), "phase", always=is_whole)
            self.tracker.run(what, call, given, _lowered)

    def _preprocess(self, method: Target, call: Call, /, *args: Any, **kwargs: Any) -> None:
        what = Pass(backend_name(method.owner), method.find(), "partition")
        self.tracker.run(what, call, first_argument(what.function, args, kwargs))


def _by_method(source: Any) -> Any:
    """Return a manager's programs by method, in the order in which passes run on them."""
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
