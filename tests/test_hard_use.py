"""Interruptions, threads, pipes, odd input, and Documents that must not change each other."""

import copy
import logging
import os
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
import torch
from torch import fx, nn

import fxviz
from fxviz import FxvizError
from fxviz.matching.linking import match
from fxviz.model.annotations import Annotations, annotate
from fxviz.model.contents import Contents
from fxviz.model.graph import Graph
from fxviz.model.parts import Note

SAMPLE = Path(__file__).parent / "samples" / "format-1.fxviz"


def traced():
    return fx.symbolic_trace(lambda x: x.sin().cos())


def printed(gm):
    return gm.print_readable(print_output=False).replace("<lambda>", "GraphModule") + "\n"


def test_a_later_step_leaves_an_earlier_document(lower):
    program = torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),))
    with fxviz.record(program) as rec:
        early = rec.document
        early.add_overlay("mine", {"linear": 1})
        rec.step("lowered", lower(program))
    node = early.graphs[0]["linear"]
    assert (node.status, [step.graph for step in node.history()]) == (None, early.graphs)
    later = rec.document.graphs[0]["linear"]
    assert later.status == "delegated" and "mine" not in later.values


def test_a_deep_copy_is_a_document_of_its_own():
    doc = fxviz.compare(traced(), traced())
    twin = copy.deepcopy(doc)
    twin.run(torch.ones(1))
    assert "max" in twin[1]["sin"].values and "max" not in doc[1]["sin"].values


def test_run_keeps_a_users_overlay_of_the_same_name_and_replaces_its_own():
    doc = fxviz.load(traced())
    doc.add_overlay("max", {"sin": 5})
    for x in (1.0, 0.0):
        doc.run(torch.tensor(x))
    assert (doc[0]["sin"].values["max"], doc[0]["sin"].values["max (run)"]) == (5, 0)
    assert len(doc.warnings) == 1 and "your own overlay 'max'" in doc.warnings[0]


def test_annotations_are_applied_whole_or_not_at_all():
    doc, note = fxviz.load(traced()), Note("Odd", "It is.")
    annotate(doc, [(doc[0], Annotations(name, notes=[("sin", note)])) for name in "ab"])
    with pytest.raises(FxvizError):
        annotate(doc, [(doc[0], Annotations("a", notes=[("cos", note), ("tan", note)]))])
    assert (doc[0]["sin"].notes, doc[0]["cos"].notes) == ((note, note), ())
    annotate(doc, [(doc[0], Annotations("a"))])
    assert doc[0]["sin"].notes == (note,)


def test_a_listener_that_fails_says_what_may_be_missing(lower):
    from executorch.exir.backend.utils import WhyNoPartition

    class Unprintable:
        def __str__(self):
            raise ValueError("no reason")

    with fxviz.record(traced()) as rec:
        WhyNoPartition(logging.Logger("xnnpack", logging.ERROR))(None, Unprintable())
    (warning,) = rec.document.warnings
    assert "reasons for fallbacks may be missing" in warning and "ValueError: no reason" in warning


def test_an_interrupted_graph_is_read_again():
    whole, tries = fxviz.load(traced())[0].nodes, []

    def loader(graph):
        tries.append(len(graph.nodes))
        graph.nodes += whole[:2]
        _ = graph.by_id
        graph.warnings.append("once")
        if len(tries) == 1:
            raise KeyboardInterrupt
        graph.nodes += whole[2:]
        del graph.by_id

    graph = Graph("lazy", "test")
    graph.defer(loader)
    with pytest.raises(KeyboardInterrupt):
        _ = graph.nodes
    assert not graph.loaded
    assert (list(graph.by_id), tries, graph.warnings) == ([n.id for n in whole], [0, 0], ["once"])


def test_run_leaves_a_generator_and_gives_each_stage_the_same_numbers():
    class Noisy(nn.Module):
        generator = torch.Generator()

        def forward(self, x):
            return x + torch.rand(3, generator=self.generator)

    before, x = Noisy.generator.get_state(), torch.zeros(3)
    doc = fxviz.compare(Noisy(), Noisy(), example_inputs=(x,))
    doc.run(x)
    assert torch.equal(Noisy.generator.get_state(), before)
    assert doc[1]["add"].values["max_abs_error"] == 0


def test_recorders_may_close_in_any_order(lower):
    from executorch.exir.backend.partitioner import Partitioner
    from executorch.exir.backend.utils import WhyNoPartition

    def state():
        return [dict(vars(owner)) for owner in (Partitioner, WhyNoPartition)]

    before, first, second = state(), fxviz.record(traced()), fxviz.record(traced())
    first.__enter__()
    (thread := threading.Thread(target=second.__enter__)).start()
    thread.join()
    first.__exit__(None, None, None)
    assert state() != before
    second.__exit__(None, None, None)
    assert state() == before


def test_a_pipe_gives_what_a_file_gives(tmp_path):
    text = printed(traced()) * 300
    (tmp_path / "a.txt").write_text(text)
    os.mkfifo(pipe := tmp_path / "pipe")
    (writer := threading.Thread(target=pipe.write_text, args=(text,))).start()
    names = [[g.name for g in fxviz.load(path).graphs] for path in (pipe, tmp_path / "a.txt")]
    writer.join()
    assert names[0] == names[1] and len(names[0]) == 300
    with pytest.raises(FxvizError, match="pipe that nothing was written to"):
        fxviz.load(pipe)


def test_a_tar_and_a_device_are_named(tmp_path):
    (tmp_path / "a.txt").write_text(printed(traced()))
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "a.txt")
    for path, message in ((tmp_path / "a.tar", "tar archive. Unpack"), (os.devnull, "device")):
        with pytest.raises(FxvizError, match=message):
            fxviz.load(path)


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fxviz.load(SAMPLE).save("~copy.fxviz")
    assert len(fxviz.load("~copy.fxviz").graphs) == 3


@pytest.mark.parametrize(
    "text",
    [
        "/srv/Hush Hush/Hush Two/net.py",
        "/srv/Hush (old)/Hush notes",
        "read from /srv/Hush Hush/my Hush.ckpt at start",
        r"see C:\Users\Hush Hush\Hush.py:3 for more",
        ["~/Hush Hush/Hush.bin"],
    ],
)
def test_no_part_of_a_path_with_spaces_is_shared(text, tmp_path):
    gm = traced()
    list(gm.graph.nodes)[1].meta["origin"] = text
    fxviz.load(gm).save(tmp_path / "a.fxviz", source=False)
    assert "origin" not in fxviz.load(tmp_path / "a.fxviz")[0]["sin"].meta


def test_nothing_that_is_printed_can_steer_a_terminal():
    gm = traced()
    list(gm.graph.nodes)[1].target = "\x1b[2Jsin"
    doc = fxviz.compare({"\x1b[2Jold": gm.graph, "new": traced()})
    node = doc[0].nodes[1]
    assert "\x1b" not in f"{doc} {doc.changes[0]} {doc[0]} {node} {node.history()}"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda doc: fxviz.load("a\0b"),
        lambda doc: fxviz.load(b"bytes"),
        lambda doc: fxviz.load(None),
        lambda doc: fxviz.load(nn.Linear),
        lambda doc: fxviz.load(nn.ReLU(), example_kwargs={1: 2}),
        lambda doc: fxviz.load(nn.ReLU(), nir_module_map=3),
        lambda doc: fxviz.compare({}),
        lambda doc: fxviz.record(traced(), name=3).__enter__(),
        lambda doc: doc[None],
        lambda doc: doc[1.5],
        lambda doc: doc[0][[]],
        lambda doc: doc.save("a\0.html"),
        lambda doc: doc.save("a.html", ranks=[0]),
        lambda doc: doc.add_overlay("a", {"sin": [1]}, graph=0),
        lambda doc: doc.add_overlay("a", {"sin": 10**400}, graph=0),
        lambda doc: doc.run(torch.ones(1), kwargs=[1]),
        lambda doc: doc.run(torch.ones(1), method=[]),
        lambda doc: doc.add_etdump("a", ticks_per_ms=0),
        lambda doc: doc.add_etdump("a", ticks_per_ms="1"),
        lambda doc: doc.profile(torch.ones(1), runs="many"),
        lambda doc: doc.add_recording(None),
        lambda doc: doc.delegation("nothing"),
    ],
)
def test_bad_input_raises_our_own_error(mistake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FxvizError):
        mistake(fxviz.compare(traced(), traced()))


def test_the_work_for_one_large_link_grows_in_step_with_it():
    def fan(width, op):
        graph = fx.Graph()
        shared = graph.call_function(op, (graph.placeholder("x"),))
        graph.output([graph.call_function(op, (shared,)) for _ in range(width)])
        return graph

    def calls(width):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            doc = fxviz.compare(fan(width, torch.sin), fan(width, torch.cos))
            doc.run(torch.ones(1))
        finally:
            sys.setprofile(None)
        assert doc[1].nodes[-2].values["max_abs_error"] > 0.1
        return len(events)

    calls(20)
    assert calls(320) < 10 * calls(40)


@pytest.mark.parametrize("system", ["nir", "executorch"])
def test_the_other_sources_work_without_one_system(system, tmp_path):
    code = (
        f"import sys; sys.modules[{system!r}] = None  # As if it were not installed.\n"
        "import fxviz, torch\n"
        "gm = torch.fx.symbolic_trace(lambda x: x.sin())\n"
        "with fxviz.record(gm) as rec: rec.step('idle')\n"
        "rec.document.run(torch.ones(1))\n"
        "fxviz.compare(rec.document, sys.argv[1]).save('a.html')\n"
    )
    subprocess.run([sys.executable, "-c", code, SAMPLE], cwd=tmp_path, check=True)


def test_history_follows_the_documents_order_through_branches():
    graphs = [fxviz.load(traced())[0] for _ in range(4)]
    changes = [match(graphs[old], graphs[new]) for old, new in ((0, 1), (1, 2), (0, 3))]
    doc = fxviz.Document(Contents(graphs, changes))
    assert [step.graph for step in doc[0]["sin"].history()] == doc.graphs
