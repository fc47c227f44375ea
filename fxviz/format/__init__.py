"""Turns a Document into bytes and back, for a `.fxviz` file, a page and a notebook's output.

    data = encode(document).to_bytes()
    contents = decode(data, "model.fxviz")

`wire.py` defines what is stored, and the viewer's types are generated from it. `encode.py` cuts a
Document into compressed chunks that are named by their hash, and `archive.py` puts them behind one
header. `decode.py` reads them back, and `older.py` converts what earlier releases stored.
"""

SIGNATURE = b"\x89FXVIZ\r\n"
