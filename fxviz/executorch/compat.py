"""The private names of ExecuTorch and torch that this package needs. Each has a test.

They are imported on first use, since ExecuTorch is optional and takes seconds to import.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from ..model.errors import FxvizError, one_line


def undecorated(function: Any) -> Any:
    """Unwrap ExecuTorch's logging decorator, which hides a function's name, signature and file."""
    inner = inspect.unwrap(function)
    return inspect.getclosurevars(inner).nonlocals.get("func", inner)


def programs_of(manager: Any) -> dict[str, Any]:
    """Return a program manager's programs by method, in order. Its `methods` is only a set."""
    own = vars(manager)
    return dict(own["_edge_programs" if "_edge_programs" in own else "_execution_programs"])


# The versions in constraints.txt.
TESTED = "torch==2.13.0 executorch==1.5.1"


@contextmanager
def importing(work: str) -> Iterator[None]:
    """Turn a failed import of ExecuTorch into an error that says what to install.

    `work` names what needs it, such as "Profiling". Releases before 1.6 do not pin torch, so pip
    can install a pair that fails deep inside an import, with an error that names neither version.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("executorch"):
            raise FxvizError(
                f"{work} needs the executorch package ({one_line(error)}). "
                'Run: pip install "fxviz[executorch]"'
            ) from error
        raise FxvizError(
            f"{work} needs ExecuTorch, and executorch {metadata.version('executorch')} cannot be "
            f"imported beside torch {metadata.version('torch')} ({one_line(error)}). Each release "
            f"of ExecuTorch is built for one release of torch. Run: pip install {TESTED}"
        ) from error


def runtime() -> Any:
    """Import the bindings of the host's runtime."""
    with importing("Running an ExecuTorch program"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They announce that they are experimental.
        return importlib.import_module("executorch.extension.pybindings.portable_lib")


def has_backend(backend: str) -> bool:
    bindings = runtime()
    return backend in bindings._get_registered_backend_names() and bindings._is_available(backend)


# The modules that add ExecuTorch's own further kernels to the runtime, by their ops' prefix.
_KERNELS = {
    b"quantized_decomposed::": "executorch.kernels.quantized",
    b"llama::": "executorch.extension.llm.custom_ops.custom_ops",
}


def add_optional_kernels(program: bytes) -> None:
    for prefix, module in _KERNELS.items():
        if prefix in program:
            with contextlib.suppress(ImportError):  # The runtime then names the missing kernel.
                importlib.import_module(module)


def missing_kernels(kernels: list[str]) -> list[str]:
    """List the kernels that the host's runtime lacks, even with ExecuTorch's further libraries."""
    from ..verify.forked import forked

    def missing() -> list[str]:
        known = set(runtime()._get_operator_names())
        return [kernel for kernel in kernels if kernel not in known]

    def missing_with_libraries() -> list[str]:
        add_optional_kernels(names)
        return missing()

    found = missing() if kernels else []
    names = " ".join(found).encode()
    # A library also registers ops with torch, which must not happen in the user's process.
    return forked(missing_with_libraries) if any(each in names for each in _KERNELS) else found


def loaded(program: bytes, weights: bytes | None, log_bytes: int | None) -> Any:
    """Load a program from memory. `executorch.runtime` takes weights only from a file."""
    load = runtime()._load_for_executorch_from_buffer
    return load(program, weights, log_bytes is not None, log_bytes or 0)


def weight_files(manager: Any) -> list[bytes]:
    """Return the contents of each `.ptd` that goes with an ExecutorchProgramManager."""
    return [bytes(each) for each in (manager._tensor_data or {}).values()]


def file_pieces(manager: Any) -> tuple[list[bytes | Path], dict[str, list[bytes | Path]]]:
    """List what makes up a manager's `.pte`, and each `.ptd` by its tag. A piece may be on disk."""

    def pieces(cord: Any) -> list[bytes | Path]:
        return [each if isinstance(each, bytes) else Path(each._path) for each in cord._buffers]

    weights = manager._tensor_data or {}
    return pieces(manager._pte_data), {tag: pieces(cord) for tag, cord in weights.items()}


def merged_weights(files: list[bytes]) -> bytes | None:
    """Join several `.ptd` files, since the bindings take only one. The first of a name counts."""
    if len(files) < 2:
        return files[0] if files else None
    from executorch.exir._serialize._cord import Cord
    from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer

    serializer = FlatTensorSerializer()
    whole, *others = (serializer.deserialize(Cord(file)) for file in files)
    for other in others:
        for name, entry in other.named_data.items():
            entry.buffer_index += len(whole.buffers)
            whole.named_data.setdefault(name, entry)
        whole.buffers += other.buffers
    return bytes(serializer.serialize(whole))


def emitted_copy(edge: Any) -> Any:
    """Emit an EdgeProgramManager from a copy that shares its weights, as emitting changes it."""
    from executorch.exir import ExecutorchProgramManager

    programs, twin = programs_of(edge), copy.copy(edge)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if any("spec" in each.graph.output_node().meta for each in programs.values()):
            # Its own `to_executorch()` has run the passes already, and a second run would fail.
            data = edge._named_data_store.get_named_data_store_output()
            return ExecutorchProgramManager(programs, edge._config_methods, None, data)
        weights = (w for p in programs.values() for w in (p.state_dict | p.constants).values())
        twin._edge_programs = copy.deepcopy(programs, {id(each): each for each in weights})
        twin._etrecord = None
        return twin.to_executorch()


def lowered_like(lowered: Any, program: Any) -> Any:
    """Give a whole edge program to the backend of a LoweredBackendModule, with the same options."""
    from executorch.exir.backend.backend_api import to_backend

    return to_backend(lowered.backend_id, program, lowered.compile_specs)


# The module that holds ALL_PARTITIONER_CONFIGS.
XNNPACK_RULES = "executorch.backends.xnnpack.partition.config"


def kept_reason(reporter: Any, node: Any) -> str:
    """Return the first reason that Arm's reporter was given for rejecting a node."""
    return str(reporter._rejected_nodes[node])
