"""Reads the code that Inductor generated for one graph as a list of kernel calls.

The code is a wrapper, in Python or in C++, that defines kernels and then calls them and library
ops, one to a line. It is only searched, and never run.

Inductor writes a constant tensor of up to eight elements into the kernels that read it. Under
`freezing`, and in AOTInductor, a model's weights are such constants.
"""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ...model.graph import Graph

_DEFINITION = re.compile(
    r"async_compile\.(?P<kind>\w+)\((?:'(?P<name>\w+)')?[^\n]*?'''"
    # A Triton kernel may also be a plain function of the wrapper's module.
    r"|^(?:@triton_heuristics\..*\n(?:[ )].*\n)*)?@triton\.jit.*\n"
    r"def (?P<function>\w+)\(.*(?:\n+[ )].*)*",
    re.MULTILINE,
)
_MULTI_KERNEL = re.compile(
    r"^(\w+) = async_compile\.\w*multi_kernel\('\w+', [\[{]\n((?: .*\n)*)", re.MULTILINE
)
_ASSIGNED = re.compile(r" *(\w+) = ")
# AOTInductor's C++ kernels are plain functions.
_FUNCTION = re.compile(
    r'^extern "C" +void +(cpp_\w+)\([^;{]*\)\n\{\n.*?^\}', re.MULTILINE | re.DOTALL
)
_ENTRY = re.compile(r"^void (?:AOTInductorModel::run_impl|inductor_entry_impl)\(", re.MULTILINE)
_BENCHMARK = re.compile(r"^def (?:get_args|benchmark_compiled_module)\(", re.MULTILINE)
_HANDLE = re.compile(r"(?:#|//) \[Provenance debug handles\] (\S+:\d{1,9})$")
_PYTHON_CALL = re.compile(r"(?:(\w+) = )?([\w.]+)\((.*)")
_CPP_CALL = re.compile(r"(?:AOTI_TORCH_ERROR_CODE_CHECK\()?(?:call_)?()(\w+)\((.*)")
_LIBRARY = re.compile(
    r"extern_kernels\.(?P<extern>\w+)"
    r"|(?:torch\.ops\.(?P<space>\w+)|aten)\.(?P<op>\w+)(?:\.\w+)?"
    r"|aoti_torch_(?:cpu|cuda|xpu|mps)_(?P<shim>\w+?)(?:_out)?"
    r"|\w*buf\d+\.(?P<method>copy_)"
)
_FRAGMENT = re.compile(r"^# +%(\w+) : .* = call_function\[target=(?:torch\.ops\.)?(.*?)\]", re.M)
# A run-time assertion is an `if` too, and a partition is called once, in its turn.
_BRANCH = re.compile(r"(?:if|while) (?!__name__|not \()|def (?!call|partition_)\w+\(args\)")
_KINDS = {"triton": "Triton", "cpp": "C++", "cpp_pybinding": "C++"}

_STEP = re.compile(r" (_?tmp\w+ = [^\n;]*);?\n")
# Loads, casts, copies and constants say little of what a kernel computes.
_PLUMBING = re.compile(
    r"load|_ptr\d|_cast<|convert<|Vec\w+<|\.to\(|tl\.(full|broadcast)|= -?[\w.+-]+$|\[&\]"
)
_CLUTTER = re.compile(
    r"at::vec::|std::|decltype\(\w+\)(::)?|\.template cast<.*?>\(\)"
    r"|tl_math\.|libdevice\.|triton_helpers\."
)
_EXCERPT_LINES = 4


@dataclass(eq=False)
class KernelCall:
    """One place where the program calls a kernel."""

    name: str
    # "library", or the language of a generated kernel.
    kind: str
    # A generated kernel's definition, or the line that calls a library.
    code: str = ""
    # For a library call: its op, as a profiler names it, such as "aten::mm".
    op: str = ""
    # Its name in Inductor's provenance maps, such as "extern_kernels.mm:4".
    handle: str = ""
    # The variable that a library call fills, and the text of its arguments.
    result: str = ""
    arguments: str = ""
    # For a multi-kernel: the kernels that it picks one of at run time.
    choices: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The names that a profile or a provenance map may use for this call."""
        return self.name, *self.choices

    @property
    def is_library(self) -> bool:
        return self.kind == "library"

    @property
    def label(self) -> str:
        return self.handle or self.name


@dataclass
class Program:
    # Its lines in order, without comments or definitions. A kernel's call is a KernelCall.
    steps: list[KernelCall | str] = field(default_factory=list)
    calls: list[KernelCall] = field(default_factory=list)
    # By a Triton kernel's name: the ops that the comment above it lists, with their targets.
    fragments: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    # Whether the calls may run in another order than they are written in.
    branches: bool = False


def read_program(text: str) -> Program:
    program, rest, start, above = Program(), [], 0, ""
    defined: dict[str, KernelCall] = {}
    for name, kind, begin, end in _definitions(text):
        code = text[begin:end]
        defined[name] = KernelCall(name, kind, textwrap.dedent(code) if code[0] == " " else code)
        rest.append(text[start:begin])
        above += rest[-1]
        # A kernel's helper functions stand between it and its comment.
        if not name.startswith("_triton_helper"):
            program.fragments[name] = _FRAGMENT.findall(above.rpartition("# Graph fragment:")[2])
            above = ""
        start = end
    wrapper = _BENCHMARK.split("".join([*rest, text[start:]]))[0]
    for name, listed in _MULTI_KERNEL.findall(wrapper):
        choices = tuple(each for each in re.findall(r"(\w+),$", listed, re.M) if each in defined)
        code = "\n\n".join(defined[each].code for each in choices)
        defined[name] = KernelCall(name, "Triton", code, choices=choices)
        program.fragments[name] = next(filter(None, map(program.fragments.get, choices)), [])
    if entry := _ENTRY.search(wrapper):
        defined |= {
            found[1]: KernelCall(found[1], "C++", found[0]) for found in _FUNCTION.finditer(text)
        }
        wrapper = wrapper[entry.end() :].partition("\n}")[0]
    handle = ""
    for line in map(str.strip, wrapper.splitlines()):
        if line.startswith(("#", "//")):
            handle = found[1] if (found := _HANDLE.match(line)) else handle
            continue
        if line.startswith(("del ", "assert_")):
            continue
        shape = (_CPP_CALL if entry else _PYTHON_CALL).match(line)
        call = shape and _call(line, shape[2], defined)
        if shape and call:
            call.arguments = shape[3]
            call.result = shape[1] or "".join(re.findall(r"\bout=(\w+)", line)[:1])
            call.handle, handle = handle if handle.rpartition(":")[0] in call.names else "", ""
            program.calls.append(call)
        program.steps.append(call or line)
        program.branches |= not entry and bool(_BRANCH.match(line))
    return program


def _definitions(text: str) -> Iterator[tuple[str, str, int, int]]:
    """Yield each generated kernel's name and language, and where its text starts and ends."""
    end = 0
    while found := _DEFINITION.search(text, end):
        if found["function"]:
            end = found.end()
            yield found["function"], "Triton", found.start(), end
            continue
        if (close := text.find("'''", found.end())) < 0:
            return
        begin, end = text.rfind("\n", 0, found.start()) + 1, text.find("\n", close)
        end = len(text) if end < 0 else end
        assigned = _ASSIGNED.match(text, begin)
        if name := (assigned and assigned[1]) or found["name"]:
            yield name, _KINDS.get(found["kind"], found["kind"]), begin, end


def _call(line: str, callee: str, defined: dict[str, KernelCall]) -> KernelCall | None:
    if (name := callee.removesuffix(".run")) in defined:
        return replace(defined[name])
    found = _LIBRARY.fullmatch(callee)
    if found is None:
        return None
    op = found["extern"] or found["op"] or found["shim"] or found["method"]
    op = f"{found['space'] or 'aten'}::{op.removeprefix('bias_')}"
    return KernelCall("copy_" if found["method"] else callee, "library", line, op)


@lru_cache(maxsize=256)
def excerpt(code: str) -> tuple[str, ...]:
    """Return a kernel's first few lines that compute something, and a line with its length."""
    lines: dict[str, None] = {}
    for found in _STEP.finditer(code):
        if not _PLUMBING.search(found[1]):
            lines[_CLUTTER.sub("", found[1])[:100]] = None
        if len(lines) == _EXCERPT_LINES:
            break
    return (*lines, f"… {code.count(chr(10)) + 1:,} lines in all")


# Each constant has a variable of its own: `tmp7 = static_cast<float>(0.25)` in C++, and
# `tmp7 = tl.full([1], 0.25, tl.float32)` or `tmp7 = 0.25` in Triton.
_CONSTANT = re.compile(
    r"(\btmp\d+ = (?:[\w:.<>, ]+\((?:\[[\d, ]*\], )?)*)"
    r"(-?\d+\.?\d*(?:e[-+]?\d+)?|[Tt]rue|[Ff]alse)(?=[fLU]*(?:[),;]|$))",
    re.MULTILINE,
)


def without_constants(code: str, graph: Graph) -> str:
    """Keep only the constants that the graph shows anyway, as the arguments of its ops."""
    arguments = (value for node in graph.walk() for value in node.args.values())
    shown = {value for value in arguments if type(value) in (int, float)}

    @lru_cache
    def is_shown(literal: str) -> bool:
        # A kernel has a float in the precision of its tensors.
        return not literal.isalpha() and any(
            math.isclose(float(literal), value, rel_tol=1e-7) for value in shown
        )

    return _CONSTANT.sub(lambda found: found[0] if is_shown(found[2]) else f"{found[1]}…", code)
