"""Keeps the user's home directory out of what is saved, and on request their source too."""

from __future__ import annotations

import json
import os
import re
import sys
from functools import lru_cache

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@lru_cache(maxsize=4)
def _home_pattern(home: str) -> tuple[bytes, re.Pattern[bytes]] | None:
    """Matches the home directory where a path starts with it, in JSON or in DOT."""
    spelled = json.dumps(home.rstrip("/\\"), ensure_ascii=False)[1:-1].encode(errors="replace")
    if len(spelled) < 3:
        return None
    start = rb"(?:(?<![\w.~-])|(?<=\\[nt]))"
    return spelled, re.compile(start + re.escape(spelled) + rb"(?![\w.-])")


def without_home(text: bytes) -> bytes:
    found = _home_pattern(os.path.expanduser("~"))
    return found[1].sub(b"~", text) if found and found[0] in text else text


def without_controls(text: str) -> str:
    """Replace the characters that can steer a terminal or break a line."""
    return _CONTROL.sub("\ufffd", text)


def printable(text: str) -> str:
    """Make one line of a report safe to print. What stdout cannot encode becomes an escape."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return without_controls(text).encode(encoding, "backslashreplace").decode(encoding)
