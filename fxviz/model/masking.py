"""Masks what no saved file may hold, even with its source: the home folder and tensors' values.

The temporary file that a kernel makes up for a cell is replaced too, by a name such as `Cell 3`.
"""

from __future__ import annotations

import ntpath
import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?j?|nan|inf)|True|False)"
# A printed tensor may be broken over lines, which JSON escapes, or be cut short.
_ELEMENTS = r"(?:[-+\d.,\[\] \n]|(?<=[\d.])[ej]|\\+n|nan|inf|True|False)+(?<![, ])"
# `torch.tensor([1, 2])` is source code, and a bare `tensor([1, 2])` is what torch prints.
# A pattern that starts with a plain character is many times faster, so it looks back for the word.
_TENSOR = re.compile(
    r"\((?:(?<=(?<![\w.])tensor\()|(?<=(?<![\w.])array\()|(?<=\\ntensor\()|(?<=\\narray\())"
    rf"(?=\[|{_NUMBER}[,)]){_ELEMENTS}"
)
_IN_ERROR = re.compile(
    # A list with a fraction in it, or one that is too long for a shape.
    rf"\[(?=[-+\d,\[ ]*\d\.|(?:[\[, ]*-?\d+\b){{9}}){_ELEMENTS}"
    # A number with more digits than a version or a setting has.
    r"|(?<![\w.])-?\d+\.\d{4,}(?:e[-+]?\d+)?(?!\.?\w)"
    # An index that an op read from a tensor.
    r"|(?:(?<=index )|(?<=Target ))-?\d+(?= is out of bounds)"
)
_CELL_FILE = re.compile(r"\b\d+\.py\b")


def masked(text: bytes) -> bytes:
    """Write the home folder as `~` and printed tensors as `tensor(…)`, in JSON, DOT or prose."""
    result = _TENSOR.sub("(…", with_cell_names(text.decode()))
    routes = (os.environ.get("PWD", ""), *sys.path)
    for word, pattern in _homes(os.path.expanduser("~"), tuple(map(str, routes))):
        if word.search(result):
            # The pattern is slow, and no path spans a quote.
            parts = result.split('"')
            result = '"'.join([pattern.sub("~", p) if word.search(p) else p for p in parts])
    return result.encode()


def running_shell() -> Any:
    """Return IPython's shell, or None. Importing IPython to ask would slow every script down."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def cell_name(execution_count: int) -> str:
    return f"Cell {execution_count}"


def with_cell_names(text: str) -> str:
    """Write `Cell 3` for the file of a cell that this kernel ran, with or without its folder."""
    shell = running_shell()
    if shell is None or ".py" not in text:
        return text
    mentioned = set(_CELL_FILE.findall(text))
    for path, count in list(getattr(shell.compile, "_filename_map", {}).items()):
        if (name := os.path.basename(path)) in mentioned:
            # JSON doubles a backslash.
            spellings = (re.escape(each) for each in (path, path.replace("\\", "\\\\")))
            text = re.sub("|".join([*spellings, rf"\b{re.escape(name)}"]), cell_name(count), text)
    return text


def without_values(message: str) -> str:
    """Mask the elements of tensors in an error's text, also where they are plain numbers."""
    return _IN_ERROR.sub("…", _TENSOR.sub("(…", message))


@lru_cache(maxsize=4)
def _homes(home: str, routes: tuple[str, ...]) -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
    """List a word to look for and a pattern, for each path that leads to the home folder.

    Links are looked for along `routes`, since a path in a file must not make us touch the disk.
    """
    paths = {home}
    if os.path.isabs(home):
        real = os.path.realpath(home)
        folders = {up for r in routes if os.path.isabs(r) for up in (Path(r), *Path(r).parents)}
        paths |= {real, *(str(each) for each in folders if os.path.realpath(each) == real)}
    named = (path for path in paths if ntpath.splitdrive(path)[1].strip("/\\~"))
    return list(map(_home_pattern, sorted(named, key=len, reverse=True)))


def _home_pattern(home: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    drive, rest = ntpath.splitdrive(home.encode(errors="replace").decode())
    # Python's repr and JSON each double a backslash.
    slash = r"[/\\]+" if drive else "/+"
    names = [name for name in re.split(slash, rest) if name]
    parts = list(map(re.escape, names))
    root = slash.join(map(re.escape, re.split(slash, drive)))
    if drive.endswith(":"):  # Git Bash and WSL spell a drive as a folder.
        root = f"(?:{root}|(?:/mnt)?/{drive[0]})"
    whole = rf"{root}{slash if drive else '/'}{slash.join(parts)}(?![\w-]|\.\w)"
    # torch drops the folders that a source file's path shares with its own. Where that is only
    # the root, it drops one more character.
    tails = [slash.join(parts[start:]) for start in range(len(parts))]
    if len(names[0]) > 1:
        tails.append(slash.join([re.escape(names[0][1:]), *parts[1:]]))
    cut = rf"(?:{'|'.join(tails)})(?={slash}[^\"':\n]{{0,300}}?\.py\b)"
    pattern = rf"(?:(?<![\w.~-])|(?<=\\[nt]))(?:{whole}|(?<![/\\]){cut})"
    word = names[-1][1:] if len(names) == 1 else names[-1]
    flags = re.IGNORECASE if drive else 0
    return re.compile(re.escape(word), flags), re.compile(pattern, flags)
