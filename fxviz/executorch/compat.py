"""The private names of ExecuTorch and torch that this package needs. Each has a test.

They are imported on first use, since ExecuTorch is optional and takes seconds to import.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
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


def pte_deserializer() -> Callable[[bytes], Any]:
    """Return the function that parses a `.pte`. Raise ImportError without ExecuTorch."""
    from executorch.exir._serialize._program import deserialize_pte_binary

    deserialize: Callable[[bytes], Any] = deserialize_pte_binary
    return deserialize


def kernel_parameters(namespace: str, name: str, overload: str) -> Any:
    """Return an operator's schema arguments, or None if it is not registered."""
    import torch

    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), overload)._schema.arguments
    except (AttributeError, RuntimeError):
        return None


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


# The module that holds ALL_PARTITIONER_CONFIGS.
XNNPACK_RULES = "executorch.backends.xnnpack.partition.config"


def kept_reason(reporter: Any, node: Any) -> str:
    """Return the first reason that Arm's reporter was given for rejecting a node."""
    return str(reporter._rejected_nodes[node])
