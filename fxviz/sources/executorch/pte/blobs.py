"""XNNPACK's blobs as JSON, by way of the schema and the `flatc` that ExecuTorch ships."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

XNNPACK = "XnnpackBackend"
_SECONDS = 60
_BATCH = 200
# flatc prints these bare, which is not JSON.
_NOT_FINITE = re.compile(r"(?<=[ \[])(-?inf|-?nan)(?=,?$)", re.MULTILINE)


def decode_blobs(program: Any) -> dict[int, Any]:
    """By index in the program's delegate data: an XNNPACK graph, or the error that it gave."""
    delegates = (delegate for plan in program.execution_plan for delegate in plan.delegates)
    indexes = sorted({delegate.processed.index for delegate in delegates if delegate.id == XNNPACK})
    blobs = [(index, program.backend_delegate_data[index].data) for index in indexes]
    result: dict[int, Any] = {}
    for start in range(0, len(blobs), _BATCH):
        result |= _decode_or_explain(dict(blobs[start : start + _BATCH]))
    return result


def _decode_or_explain(blobs: dict[int, bytes]) -> dict[int, Any]:
    try:
        return _decode(blobs)
    except Exception as error:
        if len(blobs) == 1:
            return dict.fromkeys(blobs, error)
    return {index: _decode_or_explain({index: blob})[index] for index, blob in blobs.items()}


def _decode(blobs: dict[int, bytes]) -> dict[int, Any]:
    from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader

    schema = resources.files("executorch.backends.xnnpack.serialization") / "schema.fbs"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "schema.fbs").write_bytes(schema.read_bytes())
        for index, blob in blobs.items():
            header = XNNHeader.from_bytes(bytes(blob[: XNNHeader.EXPECTED_LENGTH]))
            end = header.flatbuffer_offset + header.flatbuffer_size
            (folder / f"{index}.bin").write_bytes(blob[header.flatbuffer_offset : end])
        options = ["--json", "--strict-json", "--defaults-json", "--raw-binary", "schema.fbs"]
        command = [_flatc(), *options, "--", *(f"{index}.bin" for index in blobs)]
        if subprocess.run(command, cwd=folder, capture_output=True, timeout=_SECONDS).returncode:
            raise ValueError("it does not fit the schema of the installed executorch")
        texts = {index: (folder / f"{index}.json").read_text("utf-8") for index in blobs}
    return {index: json.loads(_NOT_FINITE.sub(r'"\1"', text)) for index, text in texts.items()}


def _flatc() -> str:
    # A notebook's kernel often runs without its environment's scripts on PATH.
    shipped = [str(resources.files("executorch") / "data" / "bin"), sysconfig.get_path("scripts")]
    found = shutil.which("flatc", path=os.pathsep.join(shipped)) or shutil.which("flatc")
    if found is None:
        raise FileNotFoundError("flatc, which comes with executorch, was not found")
    return found
