"""Lists the kernels and backends that an emitted program needs, and finds the kernels it lacks.

Each method keeps its list as a table of the Summary tab, so a saved file has it too. A live program
is also held against the host's runtime. A file is not, since that would import torch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..model.annotations import Annotations
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.facts import facts_of
from ..model.finding import Finding, user_frame
from ..model.graph import Graph, Node
from ..model.parts import Table
from ..model.privacy import public
from ..report import Report, Rows, Verbatim, counted, listed
from . import compat

KERNELS = "kernels"
_TITLE = "Kernels and backends needed"
# The runtime always has these, and a selective build has no kernels of their names to choose.
_PRIMITIVE = "executorch_prim::"
# What follows EXECUTORCH_BUILD_ in the CMake options for a backend, or for a namespace of kernels.
_OPTIONS = {
    "XnnpackBackend": ["XNNPACK"],
    "VulkanBackend": ["VULKAN"],
    "CoreMLBackend": ["COREML"],
    "QnnBackend": ["QNN", "EXTENSION_TENSOR"],
    "EthosUBackend": ["ARM_BAREMETAL"],
    "VgfBackend": ["VGF"],
    "OpenvinoBackend": ["OPENVINO"],
    "CudaBackend": ["CUDA"],
    "MetalBackend": ["METAL"],
    "quantized_decomposed": ["KERNELS_QUANTIZED"],
    "llama": ["KERNELS_LLM", "KERNELS_OPTIMIZED"],
    "cortex_m": ["CORTEX_M"],
    "cadence": ["CADENCE"],
}
# These kernels are written for a device, so a healthy program finds none of them on the host.
_FOR_DEVICES = ("cortex_m::", "cadence::", "torchao::")


class Needs(NamedTuple):
    """What `Document.needs` returns. It prints as a report.

    Attributes:
        kernels: The operators of all methods, named as ExecuTorch's `gen_oplist` names them, such
            as `"aten::add.out"`.
        backends: The ids of the backends, such as `"XnnpackBackend"`.
    """

    kernels: list[str]
    backends: list[str]

    @property
    def cmake(self) -> list[str]:
        """The arguments for a selective build of ExecuTorch with CMake."""
        parts = [*self.backends, *(kernel.partition("::")[0] for kernel in self.kernels)]
        options = dict.fromkeys(option for part in parts for option in _OPTIONS.get(part, ()))
        selected = [f"-DEXECUTORCH_SELECT_OPS_LIST={','.join(self.kernels)}"] * bool(self.kernels)
        return [*selected, *(f"-DEXECUTORCH_BUILD_{option}=ON" for option in options)]

    def report(self) -> Report:
        backends = listed(self.backends, len(self.backends)) or "no backend"
        title = f"The program needs {counted(len(self.kernels), 'kernel')} and {backends}."
        return Report(title, [Verbatim("\n".join(self.cmake))])

    def __repr__(self) -> str:
        return self.report().text()

    def _repr_html_(self) -> str:
        return self.report().html()


def keep_needs(graph: Graph, kernels: Iterable[str], backends: Iterable[str]) -> None:
    rows = [("backend", name) for name in sorted(set(backends))]
    rows += [("kernel", name) for name in sorted(set(kernels))]
    if rows:
        graph.summary[_TITLE] = Rows(rows, title=_TITLE).stored()


def keep_needs_of_file(graph: Graph) -> None:
    """List what a method of a `.pte` needs, whose nodes are its instructions."""
    if graph.kind == "pte":
        kernels = (_kernel(node) for node in _kernel_calls(graph))
        keep_needs(graph, kernels, (node.backend for node in graph.nodes if node.backend))


def _kernel_calls(graph: Graph) -> Iterator[Node]:
    for node in graph.by_id.values():
        is_own = node.target.startswith("executorch.")  # A move, a jump or an allocation.
        if node.op == "call_function" and not node.partition and not is_own:
            yield node


def _kernel(node: Node) -> str:
    name = node.target.replace(".", "::", 1)
    return name if name.startswith(_PRIMITIVE) else name.removesuffix(".default")


def _emitted(contents: Contents) -> list[Graph]:
    return [graph for graph in contents.graphs if graph.loaded and _TITLE in graph.summary]


def _last_methods(emitted: list[Graph]) -> list[Graph]:
    return list({graph.path: graph for graph in emitted}.values())


def _listed(graphs: list[Graph], what: str) -> list[str]:
    tables = (graph.summary[_TITLE] for graph in graphs)
    rows = (row for table in tables if isinstance(table, Table) for row in table.rows)
    return sorted({name for kind, name in rows if kind == what})


def needs_of(contents: Contents) -> Needs | None:
    """List what all methods of the last program need, or give None if none was emitted."""
    emitted = _emitted(contents)
    # Two programs may name their methods alike. Only the first method of each keeps a size.
    starts = (index for index, graph in enumerate(emitted) if facts_of(graph).file_size)
    latest = _last_methods(emitted[max(starts, default=0) :])
    methods = [each for each in latest if each.path[:-1] == emitted[-1].path[:-1]]
    return Needs(_listed(methods, "kernel"), _listed(methods, "backend")) if methods else None


def missing_kernels(contents: Contents) -> Iterator[tuple[Graph, Annotations]]:
    """Give a finding for each op of a live program that the host's runtime has no kernel for."""
    for graph in (each for each in _last_methods(_emitted(contents)) if each.snapshot):
        try:
            missing = compat.missing_kernels(_listed([graph], "kernel"))
        except FxvizError:  # This installation of ExecuTorch has no runtime.
            return
        calls: dict[str, list[Node]] = defaultdict(list)
        for node in _kernel_calls(graph):
            calls[_kernel(node)].append(node)
        found = Annotations(KERNELS)
        for kernel in missing:
            found.add(_missing(graph, kernel, calls[kernel]))
        yield graph, found


def _missing(graph: Graph, kernel: str, nodes: list[Node]) -> Finding:
    is_for_device = kernel.startswith(_FOR_DEVICES)
    detail = "The program will load only in a runtime that is built with one."
    advice = "Write it with other ops, lower it to a backend that takes it, or register a kernel."
    return Finding(
        "runtime",
        "info" if is_for_device else "error",
        public(f"The host's ExecuTorch runtime has no kernel for {kernel}."),
        public(detail),
        "" if is_for_device else public(advice),
        graph,
        nodes,
        user_frame(nodes),
        label=public("No kernel"),
        in_warnings=False,
    )
