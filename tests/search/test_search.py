"""Search and tables in Python. `tests/browser/test_queries.py` puts the same queries to a page."""

import re
import subprocess
import sys

import pytest
import queries
import torch

import fxviz


@pytest.fixture(scope="module")
def stages(tmp_path_factory, lower):
    return queries.stages(tmp_path_factory.mktemp("queries"), lower)


@pytest.fixture(scope="module")
def reopened(stages, tmp_path_factory):
    stages.doc.save(path := tmp_path_factory.mktemp("saved") / "stages.fxviz")
    return fxviz.load(path)


@pytest.mark.parametrize(("stage", "query"), queries.CASES)
def test_a_query_finds_what_the_fx_graph_holds(stages, reopened, stage, query):
    home, ids = queries.expected(stages, stage, query)
    for doc in (stages.doc, reopened):
        found = doc[stage].search(query)
        assert sorted(node.id for node in found) == ids
        assert all(node is doc[home][node.id] for node in found)


@pytest.mark.parametrize(("query", "message"), queries.MALFORMED.items())
def test_a_malformed_query_says_what_is_wrong(stages, query, message):
    with pytest.raises(fxviz.FxvizError, match=re.escape(message)):
        stages.doc["exported"].search(query)


def test_a_query_is_text_and_stays_text(stages):
    with pytest.raises(fxviz.FxvizError, match="Pass text"):
        stages.doc[0].search(None)
    with pytest.raises(fxviz.FxvizError) as caught:
        stages.doc[0].search("is:\x1b[2j")
    assert "\x1b" not in str(caught.value)


def test_an_exact_name_comes_first_and_the_rest_in_order(stages):
    assert [node.id for node in stages.doc[0].search("sum_1")] == ["sum_1"]
    assert [node.id for node in stages.doc[0].search("x")][:2] == ["x", "softmax"]
    assert [node.id for node in stages.doc[0].search("op:/mm$/")] == ["mm", "bmm", "addmm"]


def test_a_subgraph_is_searched_alone(stages):
    body = next(sub for node in stages.doc["lowered"] for sub in node.subgraphs)
    inside = [id for id, n in stages.nodes["lowered"].items() if queries.delegated(n)]
    ids = [id for id in inside if id.startswith(body.prefix)]
    assert [node.id for node in body.search("is:delegated")] == ids != inside


def test_a_printed_change_counts_the_nodes_that_a_search_finds(stages):
    change = stages.doc.changes[0]
    assert str(change).splitlines()[0] == (
        "exported -> edited: 1 modified, 3 replaced nodes (from 2 rewrites), 1 added, 2 removed"
    )
    assert change.counts()["replaced"] == 2


def test_a_data_frame_has_a_row_for_each_node_and_a_column_for_each_overlay(stages):
    table = stages.doc["exported"].to_dataframe().set_index("id")
    nodes = stages.nodes["exported"]
    assert list(table.index) == list(nodes)
    assert table["flops"].sum() == sum(f for n in nodes.values() if (f := queries.flops(n)) > 0)
    assert table["owner"].dropna().to_dict() == queries.OWNERS
    row = table.loc["bmm"]
    assert (row["target"], row["dtype"], row["shape"]) == (
        "aten.bmm.default",
        "float32",
        (1, 16, 16),
    )
    row["users"].clear()
    assert stages.doc["exported"]["bmm"].users == ["softmax"]
    assert list(stages.doc["lowered"].to_dataframe()["id"]) == list(stages.nodes["lowered"])


def test_an_overlay_does_not_hide_a_member_of_its_name():
    doc = fxviz.load(torch.nn.ReLU(), (torch.ones(2),))
    doc.add_overlay("target", {"relu": "phone"})
    row = doc[0].to_dataframe().set_index("id").loc["relu"]
    assert (row["target"], row["target (2)"]) == ("aten.relu.default", "phone")


def test_pandas_is_imported_only_for_a_table_and_its_absence_is_explained(stages, tmp_path):
    stages.doc.save(path := tmp_path / "stages.fxviz")
    script = f"""
import sys, fxviz
graph = fxviz.load({str(path)!r})[0]
assert graph.search("op:mm") and "pandas" not in sys.modules
sys.modules["pandas"] = None
graph.to_dataframe()
"""
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert re.search("FxvizError: .* pip install pandas", stderr)


def test_an_index_finds_that_module_alone():
    nn = torch.nn
    inner = nn.Sequential(nn.Conv2d(1, 1, 1), nn.ReLU(), nn.ReLU())
    model = nn.Sequential(inner, *(nn.ReLU() for _ in range(12)))
    graph = fxviz.load(model, (torch.ones(1, 2, 2),), capture="run")[0]
    for path in ("2", "0.2", "12"):
        assert [node.module for node in graph.search(f"module:{path}")] == [path]
