"""Has the ranks that `torchrun` and `mp.spawn` start recorded too, and joins their recordings.

Only the launcher is patched, at the point where it starts a rank. The environment stays as it was,
so `sitecustomize` runs as usual, and no other child, such as a DataLoader's worker, meets fxviz.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from msgspec.structs import replace

from ..model.contents import Contents, unique_name
from ..model.outline import CompileSummary, Event, Section
from ..model.privacy import public
from ..recording.patched import RUN_RANK, START_RANK
from ..recording.patching import ImportHook

_RANK = re.compile(r"rank \d+")
_LAUNCHER: list[ExitStack] = []


def record_ranks(
    stack: ExitStack,
    arguments: Callable[[int, Sequence[str], bool], list[str]],
    record: Callable[[int, Callable[[], None]], None],
) -> None:
    """Patch torch's launchers as they are imported, until this process's `stack` is closed.

    `arguments(rank, script, is_module)` gives Python's arguments for a rank of `torchrun`.
    `record(rank, start)` is pickled, and runs a rank of `mp.spawn` in that rank's process.
    """

    def start_rank(original: Callable[..., Any]) -> Any:
        def popen(handler: Any, args: Sequence[str], env: dict[str, str]) -> Any:
            # `numactl` may come first. With `--no-python`, there may be no Python to find.
            at = args.index(sys.executable) + 1 if sys.executable in args else len(args)
            at += tuple(args[at : at + 1]) == ("-u",)
            is_module = tuple(args[at : at + 1]) == ("-m",)
            script = args[at + is_module :]
            if script and not script[0].startswith("-") and env.get("RANK", "").isdecimal():
                args = (*args[:at], *arguments(int(env["RANK"]), script, is_module))
            return original(handler, args, env)

        return popen

    def run_rank(original: Callable[..., Any]) -> Any:
        return partial(_run_rank, record)

    replacements = {START_RANK: start_rank, RUN_RANK: run_rank}

    def patch(module: str) -> None:
        for target, replacement in replacements.items():
            if target.module == module and (original := target.find()):
                owner = target._replace(name="").find()
                setattr(owner, target.name, replacement(original))
                stack.callback(setattr, owner, target.name, original)

    modules = [target.module for target in replacements]
    hook = ImportHook(modules.__contains__, patch)
    hook.install()
    stack.callback(hook.remove)
    for module in modules:
        patch(module)
    _LAUNCHER.append(stack)


def _run_rank(
    record: Callable[[int, Callable[[], None]], None], function: Any, index: int, *rest: Any
) -> None:
    # A forked rank starts with the launcher's patches, and its recorder must not run inside those.
    while _LAUNCHER:
        _LAUNCHER.pop().close()
    importlib.import_module(RUN_RANK.module)
    record(index, partial(RUN_RANK.find(), function, index, *rest))


def join_ranks(launcher: Contents, ranks: Sequence[tuple[int, Contents, str]]) -> Contents:
    """Put each rank's graphs under its name, after the launcher's own.

    A rank comes with the launcher's number for it, and with how it ended unless it ended well.
    """
    graphs, changes = launcher.graphs[:], launcher.changes[:]
    warnings = launcher.warnings[:] if graphs else []
    sections = {each.path: each for each in _sections(launcher)} if graphs else {}
    taken, order = {graph.name for graph in graphs}, sum(len(s.accounts) for s in launcher.outline)
    for number, rank, ending in ranks:
        # On several hosts, `mp.spawn` numbers only this host's ranks.
        logged = (each.path[0] for each in rank.outline if _is_ranked(each.path))
        label = next(logged, f"rank {number}")
        outline, names = _sections(rank), {}
        for graph in rank.graphs:
            wanted = graph.name if _is_ranked(graph.path) else f"{label} {graph.name}"
            names[graph.name] = name = unique_name(wanted, taken)
            taken.add(name)
            graph.name, graph.path = name, _under(label, graph.path)
        for section in outline:
            path = _under(label, section.path)
            # A rank that was started again uses its compile ids again.
            kept = sections.setdefault(path, replace(section, path=path, accounts=[]))
            kept.accounts += [_renamed(each, names, order) for each in section.accounts]
        order += sum(len(section.accounts) for section in rank.outline)
        graphs += rank.graphs
        changes += rank.changes
        warnings += [public(f"{label.capitalize()} {ending}.")] if ending else []
        warnings += [public(f"{label}: ") + warning for warning in rank.warnings]
    return Contents(graphs, changes, warnings, sections.values())


def _sections(contents: Contents) -> list[Section]:
    paths = dict.fromkeys(graph.path for graph in contents.graphs)
    return contents.outline or [Section(path, "Passes") for path in paths]


def _is_ranked(path: tuple[str, ...]) -> bool:
    return bool(path and _RANK.fullmatch(path[0]))


def _under(label: str, path: tuple[str, ...]) -> tuple[str, ...]:
    return path if _is_ranked(path) else (label, *path)


def _renamed(summary: CompileSummary, names: dict[str, str], start: int) -> CompileSummary:
    def moved(event: Event) -> Event:
        guards = tuple(replace(each, graph=names.get(each.graph, "")) for each in event.guards)
        return replace(event, graph=names.get(event.graph, ""), guards=guards)

    return replace(
        summary,
        graphs=[names[name] for name in summary.graphs if name in names],
        events=list(map(moved, summary.events)),
        order=start + summary.order,
    )
