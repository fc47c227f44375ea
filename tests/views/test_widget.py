"""The Python half of the widget."""

import models
import pytest
import torch

import fxviz


@pytest.fixture(scope="module")
def doc():
    program = torch.export.export(*models.small())
    return fxviz.compare({"exported": program, "core": program.run_decompositions()})


def test_a_pipeline_opens_at_its_last_stage(doc):
    assert fxviz.show(doc).graph == "core"
    assert fxviz.show(doc, stage=0).graph == "exported"


def test_callbacks_get_the_node_last_selected_or_none(doc):
    view, seen = fxviz.show(doc, stage=0), []
    view.on_select(seen.append)
    view.selected = ["x", "linear"]
    view.selected = []
    assert seen == [doc.graphs[0]["linear"], None]
    assert isinstance(seen[0].live, torch.fx.Node)


def test_the_selection_follows_a_change_of_stage(doc):
    view, seen = fxviz.show(doc, stage=0), []
    view.selected = "linear"
    view.on_select(seen.append)
    view.graph = "core"
    assert view.selected == ["permute", "addmm"]
    assert seen == [doc.graphs[1]["addmm"]]


def test_an_unknown_id_or_graph_is_refused_and_changes_nothing(doc):
    view = fxviz.show(doc)
    view.selected = ["x"]
    with pytest.raises(fxviz.FxvizError, match="no node 'nope'"):
        view.selected = ["nope"]
    with pytest.raises(fxviz.FxvizError, match="no graph 'nope'"):
        view.graph = "nope"
    assert (view.graph, view.selected) == ("core", ["x"])


def test_one_failing_callback_does_not_stop_the_next(doc, capsys):
    view = fxviz.show(doc)
    view.on_select(lambda node: 1 / 0)
    view.on_select(lambda node: print("then", node.name))
    view.selected = ["x"]
    printed = capsys.readouterr()
    assert "ZeroDivisionError" in printed.err and printed.out == "then x\n"


def test_a_closed_viewer_lets_go_of_its_document(doc):
    before = len(doc.watchers)
    fxviz.show(doc).close()
    assert len(doc.watchers) == before
