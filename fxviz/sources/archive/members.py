"""JSON members of a zip, read within bounds."""

from __future__ import annotations

import json
import zipfile
from typing import Any

from ...schema.limits import check_limit

# A graph's JSON shrinks some fifty times. Deflate can reach a thousand.
_MOST_GROWTH = 300
_ALWAYS_ALLOWED = 16 << 20


def read_json(archive: zipfile.ZipFile, member: str) -> Any:
    info = archive.getinfo(member)
    # zipfile puts no bound on what one block of the other methods grows to.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member} is compressed by a method that torch does not use")
    if info.file_size > max(_ALWAYS_ALLOWED, _MOST_GROWTH * info.compress_size):
        raise ValueError(f"{member} would unpack to {info.file_size:,} bytes, too many for a graph")
    check_limit("BYTES", info.file_size, f"{member} unpacks to")
    with archive.open(info) as file:
        return json.loads(file.read(info.file_size))
