"""Reads the folder that `TORCH_COMPILE_DEBUG=1` writes.

It has a folder for each graph that Inductor compiled, as in
`run_<time>/torchinductor/model__0_forward_1.0`, with that graph from before and after the passes.
"""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from ...matching.linking import match
from ...model.change import Change, Link
from ...model.contents import Contents
from ...model.graph import Graph
from ...model.outline import CompileSummary, Section, compile_id
from ..reader import File
from .graph import fill_graph

# The files that may hold each stage. The runnable one has no annotations, so it is the second
# choice.
_STAGES = (
    ("fx_graph_readable.py", "fx_graph_runnable.py"),
    ("fx_graph_transformed.py",),
)
_PLACES = ("", "*/", "torchinductor/*/", "*/torchinductor/*/", "*/*/torchinductor/*/")


def debug_folders(root: Path) -> list[Path]:
    """Find each graph's folder, given `torch_compile_debug` or any folder above or below it."""
    for place in _PLACES:
        if found := {file.parent for file in root.glob(f"{place}fx_graph_*.py") if _holds(file)}:
            return sorted(found, key=_order)
    return []


def _holds(file: Path) -> bool:
    return any(file.name in names for names in _STAGES) and file.is_file()


def _order(folder: Path) -> tuple[Path, int, str]:
    """Sort folders by run, and then by the number that Inductor puts after the dot."""
    number = re.search(r"\.([0-9]{1,9})$", folder.name)
    return folder.parent, int(number[1]) if number else 0, folder.name


def read_debug_folder(root: Path) -> Contents:
    """Read the text of each graph now, and parse it on first use."""
    folders = debug_folders(root.resolve())
    several_runs = len({folder.parent for folder in folders}) > 1
    graphs: list[Graph] = []
    changes, outline = [], []
    for folder in folders:
        path = (folder.parent.parent.name, folder.name) if several_runs else (folder.name,)
        stages = []
        for names in _STAGES:
            if file := next((folder / name for name in names if _holds(folder / name)), None):
                graph = Graph(" ".join([*path, file.stem]), file.stem, path)
                graph.defer(partial(fill_graph, text=File(file, str(file)).text()))
                stages.append(graph)
        graphs += stages
        summary = CompileSummary(compile_id(path), "", graphs=[graph.name for graph in stages])
        outline.append(Section(path, "", accounts=[summary]))
        if len(stages) == 2:
            changes.append(Change(stages[0], stages[1], linker=_link))
    return Contents(graphs, changes, outline=outline)


def _link(change: Change) -> list[Link]:
    return match(change.before, change.after).links
