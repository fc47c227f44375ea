"""ExecuTorch's containers of programs. Support wakes only once the user has imported it."""

from __future__ import annotations

import sys
from typing import Any


def programs_of(source: Any) -> dict[str, Any] | None:
    """The ExportedProgram of each method, `forward` first. None for any other source."""
    exir = sys.modules.get("executorch.exir")
    if not exir or not isinstance(source, exir.EdgeProgramManager | exir.ExecutorchProgramManager):
        return None
    methods = sorted(source.methods, key=lambda method: (method != "forward", method))
    return {method: source.exported_program(method) for method in methods}
