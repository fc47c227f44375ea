"""Rules that the source itself must keep."""

import ast
import inspect
import json
import re
import subprocess
from pathlib import Path

import fxviz
from fxviz.format.wire import json_schema

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "fxviz"
# Imports point down this list. Those in one string may import each other.
LAYERS = [
    "cli server __main__",
    "__init__ api document explanation magic plugins registry",
    "sources/nir",
    "sources/executorch",
    "sources/compile",
    "sources/printed sources/archive sources/eager sources/networkx sources/saved",
    "sources/patterns",
    "sources/fx",
    "sources",
    *["views", "query", "numerics", "recording", "matching", "ops", "files", "schema"],
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
TREES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def layer_of(parts):
    return next((name for n in (2, 1) if (name := "/".join(parts[:n])) in RANK), "__init__")


def imports():
    for path, tree in TREES.items():
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        assert parts[0] in RANK, f"Give {path.name} a place in LAYERS."
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                names = node.module.split(".") if node.module else [node.names[0].name]
                yield layer_of(parts), layer_of([*parts[: -node.level], *names])
            elif isinstance(node, ast.ImportFrom | ast.Import):
                assert not (getattr(node, "module", None) or node.names[0].name).startswith("fxviz")


def test_imports_point_down():
    found = set(imports())
    assert ("sources/eager", "sources/fx") in found
    assert {(a, b) for a, b in found if RANK[b] < RANK[a]} == set()


def test_only_the_registry_imports_sources_and_no_system_imports_its_peer():
    outside = {(a, b) for a, b in imports() if b.startswith("sources") > a.startswith("sources")}
    assert outside == {("registry", "sources")}
    peers = {"sources/nir", "sources/executorch", "sources/compile"}
    assert {(a, b) for a, b in imports() if a != b and b in peers} == set()


def test_the_general_layers_name_no_system():
    named = re.compile(r"executorch|xnnpack|etdump|etrecord|\bnir\b|inductor|dynamo", re.IGNORECASE)
    folders = ("schema", "matching", "numerics", "views")
    files = [path for name in folders for path in (PACKAGE / name).rglob("*.py")]
    files += [
        p for p in (ROOT / "js").rglob("*.ts*") if p.name != "lab.ts" and ".test." not in p.name
    ]
    assert {path.name: found for path in files if (found := named.findall(path.read_text()))} == {}


def test_private_upstream_names_are_in_compat_files():
    def private(name):
        return name.startswith("_") and not name.endswith("__")

    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    ours = {"_getframe", "_replace", "_fields", "_asdict"}  # Python's own.
    ours |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
    ours |= {n.target.id for n in nodes if isinstance(getattr(n, "target", None), ast.Name)}
    found = set()
    for path, tree in TREES.items():
        for node in ast.walk(tree) if "sources" in path.parts and path.stem != "compat" else ():
            names = []
            if isinstance(node, ast.Attribute) and node.attr not in ours:
                names = [node.attr]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names = [*node.module.split("."), *(alias.name for alias in node.names)]
            found |= {(path.name, name) for name in names if private(name)}
    assert found == set()


def test_every_public_name_has_a_docstring_with_an_example():
    for owner in (fxviz, fxviz.plugins):
        for name in owner.__all__:
            if not inspect.ismodule(thing := getattr(owner, name)):
                assert "Example:" in (thing.__doc__ or ""), name


def test_the_generated_schema_and_types_are_current():
    schema = ROOT / "docs" / "format.schema.json"
    assert schema.read_text() == json.dumps(json_schema(), indent=1) + "\n", "Run `make schema`."
    types = subprocess.check_output(["node", "js/generate.mjs", schema], cwd=ROOT, text=True)
    assert types == (ROOT / "js" / "schema" / "wire.ts").read_text(), "Run `make schema`."
