"""The Python half of the widget."""

import gc
import json
import subprocess
import weakref
from pathlib import Path

import anywidget
import ipywidgets
import models
import pytest
import torch
from jupyter_client.manager import run_kernel

import fxviz
from fxviz.views import messages

ROOT = Path(__file__).parents[2]
MIME = "application/vnd.fxviz+json"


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


def test_a_callback_can_be_removed_or_made_the_only_one(doc):
    view, first, second = fxviz.show(doc), [], []
    view.on_select(first.append)
    view.on_select(second.append)
    view.selected = "x"
    view.on_select(first.append, remove=True)
    view.selected = None
    assert (len(first), len(second)) == (1, 2)

    @view.on_select(only=True)
    def report(node):
        first.append(node.id)

    view.selected = "addmm"
    assert (first[1:], len(second), report.__name__) == (["addmm"], 2, "report")
    with pytest.raises(fxviz.FxvizError, match="needs a function"):
        view.on_select(None)
    with pytest.raises(fxviz.FxvizError, match="both set and remove"):
        view.on_select(report, only=True, remove=True)


def test_a_displayed_document_is_followed_while_it_lives_and_then_frees_its_model():
    model = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.ReLU()))
    doc, alive = fxviz.load(model), weakref.ref(model)
    id = doc._repr_mimebundle_()[0][MIME]["id"]
    gc.collect()
    doc.add_overlay("heat", {"_0": 1.0})
    assert b'"heat"' in ipywidgets.Widget.widgets[id].get_state()["_update"]
    del model, doc
    gc.collect()
    assert alive() is None and id not in ipywidgets.Widget.widgets


@pytest.mark.slow
def test_a_freed_viewer_still_answers_a_page_that_restores_its_widgets():
    cell = f"""
import fxviz, gc, ipywidgets
sample = {str(ROOT / "tests/samples/format-1.fxviz")!r}
id = fxviz.load(sample)._repr_mimebundle_()[0][{MIME!r}]["id"]
gc.collect()
assert id not in ipywidgets.Widget.widgets
"""
    with run_kernel() as kernel:
        reply = kernel.execute_interactive(cell, user_expressions={"id": "id"})["content"]
        assert reply["status"] == "ok"
        id = reply["user_expressions"]["id"]["data"]["text/plain"].strip("'")
        request = {"comm_id": id, "data": {"method": "request_state"}}
        kernel.shell_channel.send(kernel.session.msg("comm_msg", request))
        while (answer := kernel.get_iopub_msg(timeout=20))["msg_type"] != "comm_msg":
            pass
    data = answer["content"]["data"]
    assert data["state"]["_model_name"] == "AnyModel"
    assert b"FXVIZ" in bytes(answer["buffers"][data["buffer_paths"].index(["_archive"])])


def test_a_closed_viewer_can_be_displayed_again(doc):
    view = fxviz.show(doc)
    view.close()
    assert view._repr_mimebundle_()[0][MIME]["id"] == view.model_id
    assert view._send_update in doc.watchers


def test_the_traits_and_the_pages_types_are_those_of_the_messages(doc):
    inherited = anywidget.AnyWidget().keys
    assert set(fxviz.show(doc).keys) - set(inherited) == set(messages.Traits.__struct_fields__)
    command = ["node", "js/generate.mjs", "-", "fxviz/views/messages.py"]
    schema = json.dumps(messages.json_schema())
    types = subprocess.check_output(command, input=schema, cwd=ROOT, text=True)
    assert types == (ROOT / "js" / "hosts" / "messages.ts").read_text(), "Run `make schema`."
