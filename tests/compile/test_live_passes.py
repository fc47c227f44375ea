"""`record(passes=True)` round Inductor."""

import re
import threading
from pathlib import Path

import pytest
import torch
from torch._inductor import config
from torch._inductor.pattern_matcher import (
    CallFunction,
    KeywordArg,
    PatternMatcherPass,
    register_graph_pattern,
)
from torch._inductor.utils import run_and_get_code

import fxviz
from fxviz.recording.patched import PATCHED

pytestmark = pytest.mark.slow
aten = torch.ops.aten
HOOKS = [each for each in PATCHED if each.module.startswith("torch.")]
PATTERNS = PatternMatcherPass()


@register_graph_pattern(CallFunction(aten.cos.default, KeywordArg("x")), pass_dict=PATTERNS)
def cos_to_sin(match, x):
    """Wrong on purpose, and it leaves the new node with no metadata."""
    with match.graph.inserting_before(old := match.output_node()):
        old.replace_all_uses_with(match.graph.call_function(aten.sin.default, (x,)))
    match.erase_nodes()


def look_only(graph):
    pass


class Cosine(torch.nn.Module):
    def forward(self, x):
        return x.cos()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.act = Cosine()

    def forward(self, x):
        return self.act(x.clone() * 1) + 1


def compile_net(**passes):
    torch.compiler.reset()
    with config.patch(**passes):
        _, (code,) = run_and_get_code(torch.compile(Net()), torch.ones(8))
    return re.sub(r"# AOT ID: .*", "", code)


def current_hooks():
    return [(each.find(), getattr(each.find(), "__code__", None)) for each in HOOKS]


@pytest.fixture(scope="module")
def recorded():
    passes = {"post_grad_custom_post_pass": PATTERNS.apply, "pre_grad_custom_pass": look_only}
    plain, hooks = compile_net(**passes), current_hooks()
    with fxviz.record(passes=True) as rec:
        code = compile_net(**passes)
    return rec.document, (plain, hooks), (code, current_hooks())


def test_the_code_is_the_same_and_every_patch_is_undone(recorded):
    doc, before, after = recorded
    assert "sin(" in before[0] and after == before
    assert doc.warnings == []


def test_each_phase_has_its_passes_and_those_that_changed_nothing_are_folded(recorded):
    made = [graph.made_by for graph in recorded[0].graphs if graph.made_by]
    idle = {each.name: each for by in made for each in by.idle_after}
    assert {each.phase[0] for each in idle.values()} == {"pre-grad", "joint", "post-grad"}
    if torch.__version__ >= "2.10":  # Before that, no observer is given this pass.
        assert idle["pre_grad_custom_pass: look_only"].where.startswith(__file__)
    assert ("remove_noop_ops", ("joint",)) in [(by.name, by.phase) for by in made]


def test_a_wrong_rewrite_is_blamed_and_names_its_pattern_and_what_it_replaced(recorded):
    verdict = recorded[0].run(torch.randn(8))
    assert verdict.stage.made_by.name.startswith("post_grad_custom_post_pass")
    node = verdict.node
    assert (node.target, node.values["pattern"]) == ("aten.sin.default", "cos_to_sin")
    assert node.module == recorded[0].graphs[-1][node.id].module == "act"
    assert "aten.cos.default" in [old.target for step in node.history() for old in step.nodes]


def test_a_graph_in_the_cache_still_has_its_passes():
    compile_net()
    with fxviz.record(passes=True) as rec:
        compile_net()
    assert "0/0 remove_noop_ops" in [graph.name for graph in rec.document.graphs]
    assert config.fx_graph_cache


def test_a_pass_that_raises_is_a_stage_with_the_graph_that_it_got(recorded):
    def broken(graph):
        graph.output_node().args = ((),)
        raise ValueError("half done")

    with pytest.raises(Exception, match="half done"), fxviz.record(passes=True) as rec:
        compile_net(joint_custom_post_pass=broken)
    last = rec.document.graphs[-1]
    assert last.made_by.name.endswith("broken") and "half done" in last.made_by.error
    assert last.nodes[-1].inputs == ["add"]
    assert current_hooks() == recorded[1][1]


def test_another_threads_passes_are_left_alone():
    seen = []

    def note(graph):
        seen.append(config.fx_graph_cache)

    with fxviz.record(passes=True) as rec:
        thread = threading.Thread(target=lambda: compile_net(joint_custom_post_pass=note))
        thread.start()
        thread.join()
    assert seen == [True]
    assert not any(graph.made_by for graph in rec.document.graphs)


def test_the_stages_that_a_cache_gives_as_text_have_modules():
    # An entry that another checkout left in the cache would name that checkout's files.
    here = f"{__file__} {Path(__file__).stat().st_mtime}"
    for _ in range(2):
        with torch.compiler.config.patch(cache_key_tag=here), fxviz.record() as rec:
            compile_net()
    (node,) = rec.document["0/0 aot_inference_graph"].search("op:cos")
    assert node.live is None and node.module == "act"
