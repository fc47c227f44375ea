"""Reads the stacks in a trace, and finds the user's function where Dynamo names a decorator's."""

from __future__ import annotations

import ntpath
import re
from collections.abc import Collection, Sequence

from ..model.frames import is_users, place_of
from ..model.parts import Frame

_FRAME = re.compile(
    r'^ *File "(.+)", line (\d{1,9}), in (.*)(?:\n {4,}(?!File ")(\S.*))?', re.MULTILINE
)
_CODE_LENGTH = 300


def frames_in(text: str) -> list[Frame]:
    return [
        Frame(file, int(line), function.strip(), code.strip()[:_CODE_LENGTH])
        for file, line, function, code in _FRAME.findall(text)
    ]


def whole_path(short: str, files: Collection[str], preferred: str) -> str:
    """Find the file that a guard's comment names, among the files of a log.

    torch drops the folders that the path shares with its own, and one more character. If they
    share only the root, the first folder's name is thus cut too. With no match, only the file's
    name is given, since the rest is no path.
    """
    if short in files or short.startswith(("/", "<")) or ntpath.splitdrive(short)[0]:
        return short
    own = next((file for file in files if re.search(r"torch[/\\](_dynamo|fx)[/\\]", file)), "")

    def fits(file: str) -> tuple[bool, bool]:
        dropped = file.removesuffix(short)
        is_root = bool(re.fullmatch(r"(\w:)?[/\\].", dropped))
        is_shared = dropped.endswith(("/", "\\")) and (not own or own.startswith(dropped))
        return is_root or is_shared, file == preferred

    ending = (file for file in files if file.endswith(short))
    return max(ending, key=fits, default=ntpath.basename(short))


def entry_of(stack: Sequence[Frame]) -> list[Frame]:
    """Cut a stack after its first frame in `torch.export` or `torch.fx`.

    Return [] if it has none.
    """
    for index, frame in enumerate(stack):
        if re.search(r"torch[/\\](_?export[/\\]|fx[/\\])", frame.file):
            return [*stack[:index], Frame(frame.file, 0, frame.function, "")]
    return []


def traced_in(stack: Sequence[Frame]) -> list[Frame]:
    """List the user's frames that a tracer was running, without those that called the tracer."""
    entry = entry_of(stack)
    return list(filter(is_users, stack[len(entry) :])) if entry else []


def caller_in(stack: Sequence[Frame]) -> str:
    """Return the file and line of the user's call that Dynamo is compiling."""
    for index, frame in enumerate(stack):
        if frame.file.endswith("convert_frame.py"):
            return place_of(next(filter(is_users, reversed(stack[:index])), None))
    return ""


_RESUMED = re.compile(r"(?:torch_dynamo_)?resume_in_(\w+?)(?:_at_(\d+))?")
# The functions between a module's call and its compiled `forward`, or a decorator of that.
_CALLS_FORWARD = (("_call_impl", "compile_wrapper"), ("_call_impl", "_fn"))
_WRAPPER = re.compile(r"_?(inner|wrap|decorat)\w*")
# The guard on the module's class. A decorator's wrapper may call the module `fn` or `args[0]`.
_OWNER = re.compile(
    r"source=L\[(?:'self'|'fn'|'args'\]\[0)\], [^\n]{0,200}?type=<class '([^'\n]+)'"
)


def split_resumed(name: str) -> tuple[str, str]:
    """Split the name of Dynamo's resume function into the user's name and a ", resumed" suffix."""
    if found := _RESUMED.fullmatch(name):
        return found[1], f", resumed at line {found[2]}" if found[2] else ", resumed"
    return name, ""


def wraps_forward(names: Sequence[str]) -> bool:
    """Return whether a stack of function names ends in a decorator of a module's `forward`."""
    return tuple(names[-3:-1]) in _CALLS_FORWARD and bool(_WRAPPER.fullmatch(names[-1]))


def is_resumed(title: str) -> bool:
    return ", resumed" in title or "resume_in_" in title


def lacks_class(title: str) -> bool:
    return title.partition(",")[0] == "forward"


def with_class(title: str, guards: str) -> str:
    """Put the module's class before a title of `forward`. A log names it only in the guards."""
    found = _OWNER.search(guards) if lacks_class(title) else None
    return f"{found[1].rpartition('.')[2]}.{title}" if found else title
