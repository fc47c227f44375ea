"""All that the receiver of a saved file can read in it, without fxviz's own decoder."""

import base64
import json
import re
import zlib

SUFFIXES = (".html", ".fxviz", ".svg", ".dot")


def archive_text(data):
    end = 12 + int.from_bytes(data[8:12], "little")
    parts = [data[12:end]]
    for _, size in json.loads(parts[0])["chunks"]:
        parts.append(zlib.decompress(data[end : (end := end + size)]))
    assert end == len(data)
    return b" ".join(parts).decode()


def saved_text(doc, path, **options):
    doc.save(path, **options)
    if path.suffix == ".fxviz":
        return archive_text(path.read_bytes())
    page = path.read_text(encoding="utf-8")
    chunk = r'id="chunk-\w+">([^<]*)'
    chunks = (zlib.decompress(base64.b64decode(each)).decode() for each in re.findall(chunk, page))
    return " ".join([re.sub(chunk, "", page), *chunks])
