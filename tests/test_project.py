"""Rules that the source itself must keep."""

import ast
import json
import subprocess
from pathlib import Path

from fxviz.schema.codec.wire import json_schema

ROOT = Path(__file__).parent.parent
LAYERS = ["cli", "server", "api", "document", "views", "measure", "lineage", "readers", "schema"]


def test_imports_point_down():
    seen = set()
    for path in (ROOT / "fxviz").rglob("*.py"):
        package = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level and package[1] in LAYERS:
                target = [*package[: -node.level], *(node.module or node.names[0].name).split(".")]
                if target[1] in LAYERS:
                    seen.add((package[1], target[1]))
    assert ("readers", "schema") in seen
    assert {(a, b) for a, b in seen if LAYERS.index(b) < LAYERS.index(a)} == set()


def test_the_generated_schema_and_types_are_current():
    schema = ROOT / "docs" / "format.schema.json"
    assert schema.read_text() == json.dumps(json_schema(), indent=1) + "\n", "Run `make schema`."
    types = subprocess.check_output(["node", "js/generate.mjs", schema], cwd=ROOT, text=True)
    assert types == (ROOT / "js" / "schema" / "wire.ts").read_text(), "Run `make schema`."
