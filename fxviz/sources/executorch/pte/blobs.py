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

from .file import Blob

XNNPACK = "XnnpackBackend"
_SECONDS = 60
_BATCH = 200
# flatc prints these bare, which is not JSON.
_NOT_FINITE = re.compile(r"(?<=[ \[])(-?inf|-?nan)(?=,?$)", re.MULTILINE)


def decode_blobs(blobs: list[Blob]) -> dict[Blob, Any]:
    """For each of XNNPACK's blobs, its graph or the error that it gave."""
    distinct = list(dict.fromkeys(blobs))
    result: dict[Blob, Any] = {}
    for start in range(0, len(distinct), _BATCH):
        result |= _decode_or_explain(distinct[start : start + _BATCH])
    return result


def _decode_or_explain(blobs: list[Blob]) -> dict[Blob, Any]:
    try:
        return dict(zip(blobs, _decode(dict(enumerate(blobs))), strict=True))
    except Exception as error:
        if len(blobs) == 1:
            return dict.fromkeys(blobs, error)
    return {blob: _decode_or_explain([blob])[blob] for blob in blobs}


def _decode(blobs: dict[int, Blob]) -> list[Any]:
    from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader

    schema = resources.files("executorch.backends.xnnpack.serialization") / "schema.fbs"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "schema.fbs").write_bytes(schema.read_bytes())
        for index, blob in blobs.items():
            header = XNNHeader.from_bytes(blob.read(0, XNNHeader.EXPECTED_LENGTH))
            graph = blob.read(header.flatbuffer_offset, header.flatbuffer_size)
            (folder / f"{index}.bin").write_bytes(graph)
        options = ["--json", "--strict-json", "--defaults-json", "--raw-binary", "schema.fbs"]
        command = [_flatc(), *options, "--", *(f"{index}.bin" for index in blobs)]
        if subprocess.run(command, cwd=folder, capture_output=True, timeout=_SECONDS).returncode:
            raise ValueError("it does not fit the schema of the installed executorch")
        texts = [(folder / f"{index}.json").read_text("utf-8") for index in blobs]
    return [json.loads(_NOT_FINITE.sub(r'"\1"', text)) for text in texts]


def _flatc() -> str:
    # A notebook's kernel often runs without its environment's scripts on PATH.
    shipped = [str(resources.files("executorch") / "data" / "bin"), sysconfig.get_path("scripts")]
    found = shutil.which("flatc", path=os.pathsep.join(shipped)) or shutil.which("flatc")
    if found is None:
        raise FileNotFoundError("flatc, which comes with executorch, was not found")
    return found
