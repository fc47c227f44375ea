import itertools

import models
import pytest
import torch
from driving import Viewer, jupyter
from lab import SIZE, Lab, write_trace

import fxviz


@pytest.fixture
def open_page(browser, tmp_path):
    """Saves a Document or a Viewer and opens it offline. Any request or error fails the test."""
    contexts, faults, numbers = [], [], itertools.count()

    def open_it(source, fragment="", wait=True, **options):
        path = source
        if hasattr(source, "save"):
            source.save(path := tmp_path / f"{next(numbers)}.html")
        options = {"viewport": {"width": 1400, "height": 900}, "reduced_motion": "reduce"} | options
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        own = (path.as_uri(), "blob:")
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        page.goto(path.as_uri() + fragment)
        return Viewer(page) if wait else page

    yield open_it
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="session")
def lab(browser, tmp_path_factory):
    """One JupyterLab with one notebook, in which each test puts its own cells."""
    (root := tmp_path_factory.mktemp("lab") / "root").mkdir()
    write_trace(root / "trace.fxviz")
    with jupyter(root) as server, browser.new_context(viewport=SIZE) as context:
        yield Lab(context.new_page(), server, root)


@pytest.fixture(scope="session")
def llama_program():
    return torch.export.export(*models.llama(6))


@pytest.fixture
def llama(llama_program):
    return fxviz.load(llama_program)


@pytest.fixture(scope="session")
def pipeline(lower):
    """A small model, after a pass that fuses two ops, a pass that does nothing, and lowering."""
    aten = torch.ops.aten
    program = torch.export.export(*models.small())
    graph = program.graph
    with fxviz.record(program) as rec:
        mul, add = (n for n in graph.nodes if n.name in ("mul", "add"))
        with graph.inserting_before(add):
            fused = graph.call_function(aten.addcmul.default, (add.args[1], *mul.args))
        add.replace_all_uses_with(fused, propagate_meta=True)
        graph.erase_node(add)
        graph.erase_node(mul)
        next(n for n in graph.nodes if n.name == "cumsum").update_arg(1, 0)
        program.graph_module.recompile()
        rec.step("fuse")
        rec.step("idle")
        rec.step("lowered", lower(program))
    return rec.document
