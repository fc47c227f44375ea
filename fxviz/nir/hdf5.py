"""Reads an HDF5 file as a tree of dicts, and refuses links that lead out of it.

The file's heaps of strings are checked before the HDF5 library sees them. One wrong size in a heap
makes that library loop for ever, or fill gigabytes, where Python cannot interrupt it.
"""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..model.errors import FxvizError, check_limit, one_line

_SIGNATURE = b"GCOL\x01"
# The header size of a heap, and of each object in it: eight bytes and then a size.
_HEADER = 16


class CheckedFile(io.FileIO):
    """A file for h5py to read, which raises OSError at a damaged heap of strings."""

    # The width in bytes of an address and of a size. `open_tree` sets them from the file's header.
    widths = (8, 8)

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        if bytes(memoryview(buffer)[: len(_SIGNATURE)]) == _SIGNATURE:
            self._check_heap(start)
            self.seek(start + count)
        return count

    def _at(self, offset: int, count: int) -> bytes:
        if offset + count > os.fstat(self.fileno()).st_size:
            raise OSError("a string lies past the end of the file")
        self.seek(offset)
        return self.read(count)

    def _check_heap(self, start: int) -> None:
        width = self.widths[1]
        heap = self._at(start, int.from_bytes(self._at(start + 8, width), "little"))
        place = _HEADER
        while place + _HEADER <= len(heap):
            size = int.from_bytes(heap[place + 8 : place + 8 + width], "little")
            # Object 0 is the free space, whose size counts its own header.
            step = _HEADER + (size + 7) // 8 * 8 if any(heap[place : place + 2]) else size
            if not _HEADER <= step <= len(heap) - place:
                raise OSError("a heap of strings has a wrong size")
            place += step

    def check_strings(self, offset: int, count: int) -> None:
        """Raise OSError if the `count` strings at `offset` claim more bytes than the file has.

        Each entry is a length, a heap's address and an index into that heap.
        """
        entry = struct.Struct(f"<I{self.widths[0] + 4}x")
        lengths = entry.iter_unpack(self._at(offset, count * entry.size))
        if sum(length for (length,) in lengths) > os.fstat(self.fileno()).st_size:
            raise OSError("its strings are longer than the file")


Tree = dict[str, Any]

# Groups that are each linked twice would make a small file an endless tree.
_MAX_REPEATS = 1_000
# gzip compresses about 1,030 times at best, so a higher ratio means a false size.
_MAX_RATIO = 2_000
_ALWAYS_READ = 1 << 20
_SMALL = 64
# Holds a row of compressed chunks, so that reading by rows inflates each chunk once.
_CHUNK_CACHE = 32 << 20
_ATTRIBUTES = ("__type__", "dt", "n_neurons", "t_max")


@dataclass(frozen=True)
class Stored:
    """An array that is still in its file. It is opened for each use, which frees its cache."""

    group: Any
    key: str | bytes
    shape: tuple[int, ...]
    dtype: Any

    def open(self) -> Any:
        return self.group[self.key]


@contextmanager
def open_tree(path: Path, name: str, holding: Literal["graph", "recording"]) -> Iterator[Tree]:
    """Open the file's graph or recording as a tree. Its arrays can be read until the block ends."""
    try:
        import h5py
    except ImportError:
        raise FxvizError(f'Reading {name} needs h5py: pip install "fxviz[nir]"') from None
    if not path.is_file():
        raise FxvizError(f"There is no file {name}.")
    try:
        if not h5py.is_hdf5(path):
            raise FxvizError(f"{name} is not an HDF5 file, so it holds no NIR {holding}.")
        with CheckedFile(path) as raw, h5py.File(raw, "r", rdcc_nbytes=_CHUNK_CACHE) as file:
            raw.widths = file.id.get_create_plist().get_sizes()
            yield _TreeReader(name, raw).root(file, holding)
    except FxvizError:
        raise
    except Exception as error:
        # h5py reports damage as OSError, KeyError, ValueError, TypeError or RuntimeError.
        raise FxvizError(f"{name} is damaged, or cannot be read ({one_line(error)}).") from error


def text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


class _TreeReader:
    def __init__(self, name: str, raw: CheckedFile) -> None:
        self.name = name
        self.raw = raw
        self.seen: set[Any] = set()
        self.repeats = self.nodes = 0

    def root(self, file: Any, holding: str) -> Tree:
        recorded = text(file.attrs.get("__type__")) == "NIRGraphData"
        has_graph = file.id.links.exists(b"node")
        if recorded and holding == "recording":
            return self.group(file, ())
        if recorded:
            raise FxvizError(
                f"{self.name} is a NIR recording, which holds no graph."
                " Load its graph, then pass this file to doc.add_recording()."
            )
        if has_graph and holding == "recording":
            raise FxvizError(
                f"{self.name} is a NIR graph, not a recording. Save one with nir.write_data()."
            )
        tree = self.member(file, "node", ()) if has_graph else None
        if isinstance(tree, dict) and ("type" in tree or "nodes" in tree):
            return tree
        writer = "write" if holding == "graph" else "write_data"
        raise FxvizError(
            f"{self.name} is an HDF5 file, but not NIR. Save a {holding} with nir.{writer}()."
        )

    def refuse(self, what: str, where: str) -> FxvizError:
        return FxvizError(
            f"{self.name} has {what} at {where[:200]}, which is not followed."
            " A NIR file holds all of its own data, once."
        )

    def group(self, group: Any, above: tuple[Any, ...]) -> Tree:
        if group.id in above:
            raise self.refuse("a link cycle", text(group.name))
        # A nested graph takes two levels, and a node's own fields take a few more.
        check_limit("NESTING", (len(above) - 7) // 2, f"{self.name} has")
        if text(group.name).endswith("/nodes"):
            self.nodes += len(group)
            check_limit("NODES", self.nodes, f"{self.name} has")
        self.repeats += group.id in self.seen
        self.seen.add(group.id)
        if self.repeats > _MAX_REPEATS:
            raise self.refuse("one of too many links to the same groups", text(group.name))
        tree = {text(key): self.member(group, key, (*above, group.id)) for key in group}
        if "__type__" in group.attrs:
            tree |= {key: group.attrs[key] for key in _ATTRIBUTES if key in group.attrs}
        return tree

    def member(self, group: Any, key: str | bytes, above: tuple[Any, ...]) -> Any:
        import h5py

        where = f"{text(group.name).rstrip('/')}/{text(key)}"
        raw = key if isinstance(key, bytes) else key.encode("utf-8", "surrogateescape")
        if b"/" in raw:
            raise ValueError(f"the name at {where} is a path")
        link = group.id.links.get_info(raw).type
        if link != h5py.h5l.TYPE_HARD:
            # A soft link's path may itself pass through an external link.
            soft = link == h5py.h5l.TYPE_SOFT
            raise self.refuse("a soft link" if soft else "an external link", where)
        item = group[key]
        if isinstance(item, h5py.Group):
            return self.group(item, above)
        if not isinstance(item, h5py.Dataset):
            return None
        # Check this before the shape, since reading a virtual dataset's shape can open other files.
        if item.is_virtual:
            raise self.refuse("a virtual dataset", where)
        if item.external:
            raise self.refuse("external storage", where)
        if item.shape is None:
            return None
        stored = min(item.id.get_storage_size(), item.file.id.get_filesize())
        if item.nbytes > max(_ALWAYS_READ, _MAX_RATIO * stored):
            raise ValueError(f"{where} claims {item.nbytes:,} bytes that the file does not hold")
        if item.dtype.kind in "biufc" and item.size > _SMALL:
            return Stored(group, key, item.shape, item.dtype)
        if item.dtype.kind == "O" and item.size and (offset := item.id.get_offset()):
            self.raw.check_strings(offset, item.size)
        if item.dtype.kind in "biufc" or h5py.check_string_dtype(item.dtype):
            return item[()]
        return f"<{item.dtype} {list(item.shape)}>"
