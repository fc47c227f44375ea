"""Records into bytes and back, for a `.fxviz` file, a saved page and a notebook's output.

`wire` defines what is stored, and the viewer's types are generated from it. `encode` cuts a
Document into chunks that are named by their hash, `archive` frames them, and `decode` reads them.
"""

SIGNATURE = b"\x89FXVIZ\r\n"
