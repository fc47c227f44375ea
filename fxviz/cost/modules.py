"""Adds up parameters, bytes, FLOPs and time for each module, and words the table."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, takewhile
from math import prod
from typing import NamedTuple

from ..model.facts import facts_of
from ..model.graph import Graph, Node
from ..model.parts import OPS, Overlay
from ..ops.formulas import size_in_bytes, static_shape
from ..report import Cell, Name, Quantity, Report, Reported, Rows, counted
from .flops import flops_at
from .memory import failure_note, is_symbolic, symbolic_note
from .tensors import Sizes, Tensor, tensors_of
from .weights import UNMARKED_WEIGHTS, hides_weights, weights_of

# A report opens as many levels as fit in this many rows.
_MOST_ROWS = 40
_FIGURES = ("parameters", "weight_bytes", "flops", "activation_bytes", "time_ms")
_HEADER = ("module", "class", "parameters", "weights", "FLOPs", "activations", "time")
_PARAMETERS, _WEIGHTS, _FLOPS, _ACTIVATIONS, _TIME = range(5)


class ModuleCost(NamedTuple):
    """One module, with all that is inside it. A figure that cannot be counted is None.

    Attributes:
        module: Its dotted path. The root's is empty.
        module_class: The name of its class, where that is known.
        parameters: The number of elements in its parameters. A tied one counts once.
        weight_bytes: What its parameters, buffers and constants take, as they are stored.
        flops: The FLOPs of all its calls.
        activation_bytes: The bytes of all the results that its ops make, without views.
        time_ms: The time of its ops, if the graph was profiled or run.
        at_least: The names of the figures that leave out something unknown.
    """

    module: str
    module_class: str | None
    parameters: int | None
    weight_bytes: int | None
    flops: int | None
    activation_bytes: int | None
    time_ms: float | None
    at_least: tuple[str, ...]


class Modules(Reported, list[ModuleCost]):
    """Each module, followed by those inside it. It prints as a table, with like layers folded.

    Attributes:
        notes: What was assumed, and what could not be counted.
    """

    def __init__(self, rows: Iterable[ModuleCost] = (), notes: Iterable[str] = ()) -> None:
        super().__init__(rows)
        self.notes = list(notes)

    def report(self, depth: int | None = None) -> Report:
        """Describe the modules down to `depth`, which by default is what fits on a screen."""
        children: dict[str, list[ModuleCost]] = defaultdict(list)
        for row in self:
            if row.module:
                children[parent_of(row.module)].append(row)
        lines = [line for row in self if not row.module for line in _folded([row], children, 0)]
        if depth is None:
            counts, depth = Counter(level for level, _ in lines), 1
            while counts[depth + 1] and sum(counts[n] for n in range(depth + 2)) <= _MOST_ROWS:
                depth += 1
        header = _HEADER[: None if any(row.time_ms is not None for row in self) else -1]
        rows = [_cells(like)[: len(header)] for level, like in lines if level <= depth]
        notes = self.notes[:]
        if any(len(like) > 1 and level <= depth for level, like in lines):
            notes.append("A row with × gives the figures of each of those layers.")
        if len(rows) < len(lines):
            notes.append(f"The list also has the modules below depth {depth}.")
        return Report("", [Rows(rows, header, figures_from=2), *notes])


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]


def _folded(
    siblings: list[ModuleCost], children: Mapping[str, list[ModuleCost]], level: int
) -> Iterator[tuple[int, list[ModuleCost]]]:
    """Yield each line's depth, and the one module or the like layers that it stands for."""

    def likeness(row: ModuleCost) -> object:
        # No two layers take the same time, so timed ones are not folded.
        return row[1:] if row.module.rpartition(".")[2].isdecimal() else row.module

    for _, group in groupby(siblings, likeness):
        like = list(group)
        yield level, like
        yield from _folded(children.get(like[0].module, []), children, level + 1)


def _cells(like: list[ModuleCost]) -> list[Cell]:
    row = like[0]
    name = row.module or "(all)"
    if len(like) > 1:
        name += f"–{like[-1].module.rpartition('.')[2]} × {len(like):,}"
    cells: list[Cell] = [Name(name), Name((row.module_class or "").rpartition(".")[2])]
    for field in _FIGURES:
        cell = getattr(row, field)
        if cell is not None and field.endswith(("bytes", "ms")):
            cell = Quantity(cell, "ms" if field == "time_ms" else "B")
        cells.append(("≥ ", cell) if field in row.at_least else cell)
    return cells


def modules_of(graph: Graph, given: Mapping[str, int] | None = None) -> Modules:
    sizes = Sizes(graph, given)
    return modules_from(graph, sizes, tensors_of(graph, sizes) if graph.root.kind != "nir" else [])


def modules_from(graph: Graph, sizes: Sizes, tensors: list[Tensor]) -> Modules:
    """Add up each module's figures, given the graph's tensors."""
    tally = _Tally(graph)
    tally.add_weights()
    tally.add_flops(sizes)
    tally.add_activations(tensors)
    tally.add_times()
    return Modules(tally.rows(), dict.fromkeys([*sizes.notes(), *tally.notes]))


class _Tally:
    """Collects each module's own figures, and then adds them up the tree."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.notes = graph, list[str]()
        self.classes: dict[str, str | None] = {"": None}
        self.classes |= {} if graph.caller else facts_of(graph).classes
        self.ops = [node for node in graph.by_id.values() if node.look.form in OPS]
        for scope in dict.fromkeys(node.scope for node in self.ops):
            if not scope or self.classes.get(scope.path):
                continue
            own = f"{scope.path}."
            while scope:
                # A module may be called from one that does not hold it.
                if not scope.path or own.startswith(f"{scope.path}."):
                    self.classes[scope.path] = self.classes.get(scope.path) or scope.type
                scope = scope.parent
        self.sums: dict[str, list[float]] = defaultdict(lambda: [0] * len(_FIGURES))
        # Pairs of a module and a figure that leaves something out, or that is not known at all.
        self.partial: set[tuple[str, int]] = set()
        self.unknown: set[tuple[str, int]] = set()
        # The figures that are unknown for every module, and for all but the root.
        self.throughout: set[int] = set()
        self.below_root: set[int] = set()

    def add(self, path: str, figure: int, amount: float | None) -> None:
        if amount is None:
            self.partial.add((path, figure))
        else:
            self.sums[path][figure] += amount

    def add_weights(self) -> None:
        graph, unmeasured = self.graph, 0
        for role, value, holders in ((w.role, w.value, w.holders) for w in weights_of(graph)):
            shape, size = static_shape(value), size_in_bytes(value)
            count = 0 if role != "parameter" else None if shape is None else prod(shape)
            unmeasured += size is None and value.kind != "object"
            first, *others = sorted(holders, key=_parts) if len(holders) > 1 else holders
            # In this order, two neighbours meet in the module that would count the weight twice.
            shared = [(_common(pair), -1) for pair in zip([first, *others], others, strict=False)]
            for path, sign in [(first, 1), *((path, 1) for path in others), *shared]:
                self.add(path, _PARAMETERS, count and sign * count)
                self.add(path, _WEIGHTS, size and sign * size)
        if unmeasured:
            self.notes.append(f"The size of {counted(unmeasured, 'weight')} is not known.")
        if graph.root.kind == "pte":
            self.throughout.add(_PARAMETERS)
            self.notes.append(
                "A .pte does not say which weights are parameters. One that several delegated ops "
                "share may count for each, so see doc.size() for what the file stores."
            )
        elif hides_weights(graph):
            self.throughout |= {_PARAMETERS, _WEIGHTS}
            self.notes.append(UNMARKED_WEIGHTS)
        if (stored := facts_of(graph.root).file_size) and stored.buffers and not graph.caller:
            held = Quantity(sum(each.bytes for each in stored.buffers), "B")
            self.notes.append(
                f"Weights include {held} of buffers in the arena, such as a KV cache, which the "
                "file need not store."
            )
        if any(node.status == "unknown" and not node.subgraphs for node in graph.nodes):
            self.partial.add(("", _WEIGHTS))
            self.notes.append("The weights inside a closed delegate are not known.")

    def add_flops(self, sizes: Sizes) -> None:
        graph, reasons = self.graph, Counter[str]()
        for node, count in self._values("flops"):
            self.add(_module(node), _FLOPS, None if isinstance(count, str) else count)
        is_ours = "flops_unknown" not in graph.root.user_overlays
        for node, reason in self._values("flops_unknown") if is_ours else ():
            found = flops_at(node, sizes.fixed) if reason == "dynamic sizes" else None
            self.add(_module(node), _FLOPS, found)
            if found is None:
                reasons[str(reason)] += 1
                self.unknown |= {(_module(node), _FLOPS)} if reason == "dynamic sizes" else set()
        for reason, count in reasons.items():
            self.notes.append(f"FLOPs leave out {counted(count, 'op')}: {reason}.")
        if graph.root.kind == "nir" or not any(node.outputs for node in graph.nodes):
            self.throughout |= {_FLOPS, _ACTIVATIONS}
            self.notes.append("FLOPs and activations need a program with the shapes of its values.")
        elif self.sums.keys() - {""} and self.ops and not any(node.scope for node in self.ops):
            self.below_root = {_FLOPS, _ACTIVATIONS, _TIME}
            self.notes.append("This graph does not say which module each op is in.")
        elif any(node.graph.kind == "subgraph" and not node.scope for node in self.ops):
            self.notes.append("The ops of a branch or a loop count for the module that starts it.")
        if failure := failure_note(self.ops):
            self.partial |= {(path, n) for path in self.classes for n in (_FLOPS, _ACTIVATIONS)}
            self.notes.append(failure)
        if any(node.subgraphs and node.look.label == "cond" for node in self.ops):
            self.notes.append("Both branches of a cond are counted.")

    def add_activations(self, tensors: list[Tensor]) -> None:
        unmeasured = 0
        for tensor in tensors:
            if tensor.node.role != "input":
                self.add(_module(tensor.node), _ACTIVATIONS, tensor.bytes)
                unmeasured += tensor.bytes is None
                if tensor.bytes is None and is_symbolic(tensor):
                    self.unknown.add((_module(tensor.node), _ACTIVATIONS))
        if any(tensor.bytes is None and is_symbolic(tensor) for tensor in tensors):
            self.notes.append(symbolic_note(self.graph))
        elif 0 < unmeasured < len(tensors) - 1:
            self.notes.append(f"The size of {counted(unmeasured, 'result')} is not known.")

    def add_times(self) -> None:
        """Give the time of a kernel or a delegate to the innermost module that has all its ops."""
        root = self.graph.root
        name = "time_ms" if "time_ms" in root.overlays else "eager_ms"
        times = {node: time for node, time in self._values(name) if not isinstance(time, str)}
        self.throughout |= set() if times else {_TIME}
        for node, time in times.items():
            inner = [n for body in node.subgraphs for n in body.walk() if n.look.form == "op"]
            ops = inner or [root.by_id[id] for id in root.overlays[name].shared.get(node.id, ())]
            # A caller's time includes that of the ops inside it.
            own = max(time - sum(times.get(each, 0) for each in inner), 0)
            self.add(_common(map(_module, ops or [node])), _TIME, own)
        if times and name == "eager_ms":
            self.notes.append("Times are of running the graph op by op in eager mode.")

    def _values(self, name: str) -> Iterator[tuple[Node, int | float | str]]:
        by_id = self.graph.by_id
        values = self.graph.root.overlays.get(name, Overlay(name, {})).values
        return ((by_id[id], value) for id, value in values.items() if id in by_id)

    def rows(self) -> Iterator[ModuleCost]:
        children: dict[str, list[str]] = {"": []}
        for path in (*self.classes, *self.sums):
            chain = []
            while path not in children:
                chain.append(path)
                path = parent_of(path)
            for child in reversed(chain):
                children[path].append(child)
                children[path := child] = []
        for path in reversed(children):  # A module was entered after its parent.
            if path:
                above, own = self.sums[parent_of(path)], self.sums[path]
                above[:] = [a + b for a, b in zip(above, own, strict=True)]
        partial, unknown = _with_parents(self.partial), _with_parents(self.unknown)
        pending = [""]
        while pending:
            path = pending.pop()
            pending += reversed(_in_order(children[path]))
            figures: list[float | None] = [*self.sums[path]]
            at_least = []
            for index, name in enumerate(_FIGURES) if partial or unknown else ():
                if (path, index) in unknown or ((path, index) in partial and not figures[index]):
                    figures[index] = None
                elif (path, index) in partial:
                    at_least.append(name)
            for index in self.throughout | self.below_root if path else self.throughout:
                figures[index] = None
            yield ModuleCost._make((path, self.classes.get(path), *figures, tuple(at_least)))


def _in_order(paths: list[str]) -> list[str]:
    """Sort the layers of a list by number. A lowered program may name them in any order."""
    is_list = paths and all(path.rpartition(".")[2].isdecimal() for path in paths)
    return sorted(paths, key=lambda path: (len(path), path)) if is_list else paths


def _module(node: Node) -> str:
    """Find an op's module. A tracer may leave an op in a body without its caller's."""
    while not node.scope and node.graph.caller:
        node = node.graph.caller
    return node.module


def _parts(path: str) -> list[str]:
    return path.split(".")


def _common(paths: Iterable[str]) -> str:
    """Find the innermost module that holds all of some modules."""
    levels = zip(*map(_parts, paths), strict=False)
    return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _with_parents(marks: set[tuple[str, int]]) -> set[tuple[str, int]]:
    found: set[tuple[str, int]] = set()
    for path, figure in marks:
        while (path, figure) not in found:
            found.add((path, figure))
            path = parent_of(path)
    return found
