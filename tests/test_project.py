"""Rules that the source itself must keep."""

import ast
import inspect
import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import msgspec
import networkx
import pytest
from packaging.version import Version

import fxviz
from fxviz.format.wire import json_schema

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "fxviz"
# Imports point down this list. Those in one string may import each other, but never in a circle.
LAYERS = [
    "__init__ __main__ api builds checking document findings graph verdict explanation plugins "
    "registry magic gate cli server",
    "views",
    "executorch compile nir",
    "delegation quantization patterns cost",
    "verify",
    "recording",
    "readers",
    "fx",
    "search matching ops report files",
    "format",
    "model",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
TREES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def module_at(path):
    """The file of the module or package at a path that has no suffix, or None."""
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p in TREES), None)


def part_of(path):
    return path.relative_to(PACKAGE).with_suffix("").parts[0]


@pytest.fixture(scope="module")
def imports():
    """Every import between two files, also those in functions and under TYPE_CHECKING."""
    found = networkx.DiGraph()
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for alias in node.names:
                    target = module_at(base / alias.name) or module_at(base)
                    assert target, f"{path} imports {base}, which does not exist."
                    found.add_edge(path, target)
            elif isinstance(node, ast.ImportFrom | ast.Import):
                assert not (getattr(node, "module", None) or node.names[0].name).startswith("fxviz")
    assert found.has_edge(PACKAGE / "graph.py", PACKAGE / "search" / "nodes.py")
    return found


def test_imports_point_down(imports):
    assert {part_of(path) for path in TREES} == set(RANK), "Give each part a place in LAYERS."
    assert [(a, b) for a, b in imports.edges if RANK[part_of(b)] < RANK[part_of(a)]] == []


def test_no_imports_form_a_circle(imports):
    parts = networkx.DiGraph((part_of(a), part_of(b)) for a, b in imports.edges)
    for graph in (imports, parts):
        circles = networkx.strongly_connected_components(graph)
        assert [circle for circle in circles if len(circle) > 1] == []


def test_no_system_imports_another(imports):
    pairs = {frozenset(map(part_of, edge)) for edge in imports.edges}
    assert [pair for pair in pairs if len(pair & {"executorch", "compile", "nir"}) > 1] == []


def test_no_three_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert {name: count for name, count in counts.items() if count > 2} == {}


def test_the_general_layers_name_no_system():
    named = re.compile(r"executorch|xnnpack|etdump|etrecord|\bnir\b|inductor|dynamo", re.IGNORECASE)
    folders = ("model", "format", "matching", "verify", "views")
    files = [path for name in folders for path in (PACKAGE / name).rglob("*.py")]
    files.remove(PACKAGE / "verify" / "spelling.py")  # It writes the imports of a script.
    files += [path for path in (ROOT / "js").rglob("*.ts*") if ".test." not in path.name]
    files.remove(ROOT / "js" / "hosts" / "lab" / "files.ts")  # It lists the suffixes that it opens.
    assert {path.name: found for path in files if (found := named.findall(path.read_text()))} == {}


def test_private_upstream_names_are_in_compat_files():
    def private(name):
        return name.startswith("_") and not name.endswith("__")

    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    ours = {"_getframe", "_replace", "_fields", "_asdict"}  # Python's own.
    ours |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
    ours |= {n.target.id for n in nodes if isinstance(getattr(n, "target", None), ast.Name)}
    systems = {"executorch", "compile", "nir", "patterns", "readers", "fx"}
    found = set()
    for path, tree in TREES.items():
        for node in ast.walk(tree) if part_of(path) in systems and path.stem != "compat" else ():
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


@pytest.mark.skipif(
    Version(msgspec.__version__) < Version("0.23"),
    reason="Older msgspec lays a schema out otherwise.",
)
def test_the_generated_schema_and_types_are_current():
    schema = ROOT / "docs" / "format.schema.json"
    assert schema.read_text() == json.dumps(json_schema(), indent=1) + "\n", "Run `make schema`."
    types = subprocess.check_output(["node", "js/generate.mjs", schema], cwd=ROOT, text=True)
    assert types == (ROOT / "js" / "schema" / "wire.ts").read_text(), "Run `make schema`."
