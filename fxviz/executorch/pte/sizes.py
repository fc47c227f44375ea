"""Accounts for every byte of a `.pte` and of its `.ptd` files.

Sizes come from the files' indexes. Of the weights, only samples are read, and two are read whole,
a block at a time, only if their sizes and samples are equal.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...cost.size import LARGE_SHARE, LEAST_BYTES
from ...model.errors import FxvizError
from ...model.file_size import FileSize, Part, with_rest
from ...model.graph import Graph, Node
from ...model.privacy import joined, public
from ...ops.backends import backend_name
from ...readers.pt2.sizes import op_using
from ..flatbuffer import Blob
from .file import Index, delegate_blobs, read_weights_file, weights_beside
from .slots import address, byte_count, describe, is_tensor, literal
from .weights import StoredWeight, delegate_weights, method_weights

_BLOCK, _FINGERPRINT = 2**16, 64
_MOST_CONSTANTS = 8
_FOLDED = "_prop_tensor_constant"
# A `.ptd` with its name.
WeightFile = tuple[str, Index]


class Method(NamedTuple):
    plan: Any
    # Finds the node of a weight or a buffer, given its bytes if they are at hand.
    node_of: Callable[[StoredWeight, Blob | None], Node | None]
    # The graphs of the XNNPACK blobs that are decoded already, by the delegate's index.
    decoded: dict[int, Any]


def is_constant_method(plan: Any) -> bool:
    return not plan.inputs and not plan.operators and not plan.delegates


class SizeCounter:
    """Divides a program into parts. `graph` is its first method, and `name` is its file's name."""

    def __init__(self, program: Index, name: str, graph: Graph, methods: Sequence[Method]) -> None:
        self.program, self.name, self.graph, self.methods = program, name, graph, methods
        self.weights: list[tuple[Method, StoredWeight, str | None]] = []
        # Each distinct blob, and the bytes of the weights that are inside it.
        self.blobs: dict[Blob, int] = {}
        self.has_closed_blob = False
        for method in methods:
            self.weights += [(method, w, None) for w in method_weights(program, method.plan)]
            for index, blob in enumerate(delegate_blobs(program, method.plan)):
                found = delegate_weights(blob, index, method.decoded.get(index))
                self.has_closed_blob |= found is None
                self.weights += [(method, each, blob.backend) for each in found or ()]
                self.blobs[blob] = sum(map(len, {w.place for w in found or () if _is_blob(w)}))
        keyed = (weight for _, weight, _ in self.weights if weight.size)
        # The size of each weight that is in a `.ptd`, by its key.
        self.external = {
            w.place: w.size
            for w in keyed
            if isinstance(w.place, str) and w.place not in program.named
        }

    def _find_files(self, path: Path) -> tuple[dict[Path, Index], dict[str, int], list[str]]:
        """Choose the `.ptd` of the program's own name, and then those beside it that fit best.

        Also give the weights that none of them has, and why each other file was refused.
        """
        files, missing, refusals = dict[Path, Index](), dict(self.external), list[str]()
        own, others = weights_beside(path) if missing or self.has_closed_blob else ([], [])
        # Only its backend knows which weights a closed blob needs.
        for paths, may_need in ((own, self.has_closed_blob), (others, False)):
            indexes = {}
            for each in paths if missing or may_need else ():
                try:
                    indexes[each] = read_weights_file(each)
                except FxvizError as error:
                    refusals.append(str(error))
            for each, index in sorted(indexes.items(), key=lambda pair: self._misfit(pair[1])):
                if not (missing or may_need):
                    break
                try:
                    self._check_fits(each.name, index, {} if may_need else missing)
                except FxvizError as error:
                    refusals.append(str(error))
                    continue
                files[each] = index
                missing = {key: size for key, size in missing.items() if key not in index.named}
        return files, missing, refusals

    def _misfit(self, index: Index) -> tuple[int, int]:
        """Count the weights that a file lacks, and those that it has to spare."""
        wanted, found = self.external.keys(), index.named.keys()
        return len(wanted - found), len(found - wanted)

    def complete_files(self, path: Path) -> list[Path]:
        """List the `.ptd` files that are measured, if they are known to hold every weight."""
        files, missing, _ = self._find_files(path)
        return [] if missing or self.has_closed_blob else list(files)

    def rival_files(self, path: Path) -> tuple[Path, Path] | None:
        """Find a `.ptd` that was chosen only for its fit, and one that fits with other values."""
        own, others = weights_beside(path)
        indexes, wanted = {}, dict(self.external)
        for each in others:
            with suppress(FxvizError):
                indexes[each] = read_weights_file(each)
        for chosen, index in self._find_files(path)[0].items():
            sizes = {key: wanted.pop(key) for key in index.named if key in wanted}
            for rival, other in () if chosen in own else indexes.items():
                fits = all(len(other.named.get(key, ())) == size for key, size in sizes.items())
                pairs = ((index.named[key], other.named[key]) for key in sizes)
                if rival != chosen and fits and not all(starmap(_are_equal, pairs)):
                    return chosen, rival
        return None

    def measure_file(self, path: Path) -> FileSize:
        """Measure a program with the `.ptd` files beside it that hold its weights."""
        found, missing, refusals = self._find_files(path)
        files = [(each.name, index) for each, index in found.items()]
        # A file that lacks some of the weights and has others instead only seemed to fit.
        for name, index in files if missing else ():
            if index.named.keys() - self.external.keys():
                refusals.append(
                    str(self._wrong_file_error(name, f"it lacks {next(iter(missing))}"))
                )
        size = self.measure(files)
        if missing:
            lost = public(f" keeps {sum(missing.values()):,} B of its weights in a .ptd")
            advice = public(" Put the one that was written with it there, as ") + f"{path.stem}.ptd"
            absent = self.name + lost + public(" that is not beside it, so they are not counted.")
            size.note = refusals[0] if refusals else absent + advice + public(".")
            size.is_error = bool(refusals)
        return size

    def _check_fits(self, name: str, index: Index, wanted: dict[str, int]) -> None:
        shared = [key for key in wanted if key in index.named]
        if other := next((key for key in shared if len(index.named[key]) != wanted[key]), None):
            sizes = f"{len(index.named[other]):,} B in place of {wanted[other]:,}"
            raise self._wrong_file_error(name, f"its {other} has {sizes}")
        if wanted and not shared:
            raise self._wrong_file_error(name, f"it lacks {next(iter(wanted))}")

    def _wrong_file_error(self, name: str, cause: str) -> FxvizError:
        return FxvizError(
            f"{name} holds the weights of another program than {self.name}: {cause}. Replace it "
            "with the .ptd that was written with this program."
        )

    def measure(self, files: Sequence[WeightFile]) -> FileSize:
        """Measure the program together with the given files of weights."""
        program, name = self.program, self.name
        indexes = [(name, program), *files]
        named = {k: (file, b) for file, each in indexes[::-1] for k, b in each.named.items()}
        placed: dict[Blob, Part] = {}
        for method, weight, backend in self.weights:
            place = weight.place
            file, blob = named.get(place, ("", None)) if isinstance(place, str) else (name, place)
            if blob and blob not in placed:
                part = self._part(weight, method.node_of(weight, blob))
                placed[blob] = replace(part, bytes=len(blob), file=file, backend=backend)
        for file, index in indexes:
            placed |= {b: part for b, part in keyed_parts(index, file).items() if b not in placed}
        total = sum(len(index.whole) for _, index in indexes)
        if sum(map(len, placed)) > total:  # Comparing these could take far longer than reading.
            raise ValueError("its weights overlap")
        parts = _with_samples(placed, total)
        segments = {(each.start, each.size) for each in program.segments}
        blobs = {(blob.start, blob.size): blob for blob in self.blobs}
        for blob in blobs.values():
            own = len(blob) - self.blobs[blob]
            label = public(f"{backend_name(blob.backend)} blob")
            parts.append(Part("delegate", label, None, own, name, blob.backend))
        inline = sum(len(blob) for span, blob in blobs.items() if span not in segments)
        inline += sum(len(each.storage) for each in program.root.constant_buffer)
        chains = (chain for method in self.methods for chain in method.plan.chains)
        traces = sum(chain.stacktrace_bytes for chain in chains)
        debug = [Part("debug", public("stack traces"), None, traces, name)] * bool(traces)
        rest = program.flatbuffer_bytes - inline
        parts += with_rest(debug, rest, "instructions", "instructions and values", name)
        for file, index in indexes:
            parts += index_parts([part for part in parts if part.file == file], index, file)
        plans = [method.plan for method in self.methods]
        constants = {plan.name: _constant(plan) for plan in plans if is_constant_method(plan)}
        return FileSize(parts, sum(plans[0].non_const_buffer_sizes), self._buffers(), constants)

    def _buffers(self) -> list[Part]:
        """List the first method's mutable buffers, which are in an arena and before its inputs."""
        method, found = self.methods[0], {}
        for slot in range(min(method.plan.inputs, default=0)):
            if place := address(tensor := method.plan.values[slot].val):
                buffer = StoredWeight("", byte_count(tensor), describe(tensor), None, slot)
                found[place] = self._part(buffer, method.node_of(buffer, None))
        return list(found.values())

    def _part(self, weight: StoredWeight, node: Node | None) -> Part:
        name, module, folded = str(weight.value), None, ""
        reader = op_using(node) if node else None
        if node and (node.graph.root.snapshot or "name" in node.meta):
            label, module = node.look.label, node.module
            # Lowering splits a torchao weight into the parameters of a parametrization.
            if split := re.fullmatch(r"(?:(.*)\.)?parametrizations\.(\w+)", module):
                module, label = split[1] or "", split[2]
            if label.startswith(_FOLDED):
                folded = node.meta.get("from_node", "an op").split()[0].rstrip(",")
            # Export gives all the users of a tied weight one of its names.
            is_layer = reader and (reader.module_class or "").endswith(("Embedding", "Linear"))
            if reader and (folded or (is_layer and label == "weight")):
                module = reader.module
            name = f"{module}.{label}".lstrip(".")
        is_here = node is not None and node.graph.root is self.graph
        return Part(
            *("weight", public(f"scales of {name}" if weight.is_scales else name), module),
            weight.size,
            value=None if weight.is_scales else weight.value,
            node=node.id if node and is_here else None,
            use=reader.look.family if reader else "",
            folded=folded,
        )


def _is_blob(weight: StoredWeight) -> bool:
    return isinstance(weight.place, Blob)


def keyed_parts(index: Index, file: str) -> dict[Blob, Part]:
    """Describe a file's data by its keys alone.

    A tensor's key is its name. A backend's key is a weight's checksum, or a name of its own.
    """
    parts: dict[Blob, Part] = {}
    for each in index.root.named_data:
        key, blob = public(each.key), index.named[each.key]
        module = key.rpartition(".")[0] if getattr(each, "tensor_layout", None) else None
        is_weight = module is not None or re.search("[0-9a-f]{64}", key)
        parts.setdefault(
            blob, Part("weight" if is_weight else "delegate", key, module, len(blob), file)
        )
    return parts


def index_parts(parts: Iterable[Part], index: Index, file: str) -> list[Part]:
    """List the parts that complete those of a file: a `.ptd`'s index, and padding."""
    is_weights = not hasattr(index.root, "execution_plan")
    own = [Part("other", public("index of weights"), None, index.flatbuffer_bytes, file)]
    rest = len(index.whole) - sum(part.bytes for part in parts)
    return with_rest(own * is_weights, rest, "padding", "padding", file)


def _with_samples(placed: dict[Blob, Part], total: int) -> list[Part]:
    """Mark the weights that are copies of others, and the large ones that repeat themselves."""
    parts = list(placed.values())
    first: dict[tuple[int, bytes], tuple[int, Blob]] = {}
    for place, blob in enumerate(placed):
        if len(blob) >= max(LEAST_BYTES, LARGE_SHARE * total):
            repeats = all(len(zlib.compress(s)) < len(s) / 10 for s in _samples(blob, _BLOCK))
            parts[place] = replace(parts[place], repeats=repeats)
        # Small weights, such as biases, are often equal by chance.
        if len(blob) >= LEAST_BYTES / 2:
            key = len(blob), b"".join(_samples(blob, _FINGERPRINT))
            index, other = first.setdefault(key, (place, blob))
            if index != place and _are_equal(blob, other):
                parts[place] = replace(parts[place], copy_of=index)
    return parts


def _are_equal(blob: Blob, other: Blob) -> bool:
    return all(blob.read(i, _BLOCK) == other.read(i, _BLOCK) for i in range(0, len(blob), _BLOCK))


def _samples(blob: Blob, size: int) -> Iterator[bytes]:
    """Read `size` bytes from the start of each quarter of a blob."""
    step = -(-len(blob) // 4)
    return (blob.read(start, min(size, step)) for start in range(0, len(blob), step))


def _constant(plan: Any) -> str:
    """Word what a constant method returns. Its strings are private, and a tensor is not read."""

    def text(entry: Any) -> str:
        if is_tensor(entry):
            return public(str(describe(entry)))
        value = literal(entry)
        return repr(value[:80]) if isinstance(value, str) else public(repr(value))

    texts = [text(plan.values[slot].val) for slot in plan.outputs[:_MOST_CONSTANTS]]
    more = [public(f"and {len(plan.outputs) - len(texts):,} more")]
    return joined(", ", texts + more * (len(plan.outputs) > len(texts)))
