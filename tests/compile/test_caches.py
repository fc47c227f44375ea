"""A recorder sees every stage, and leaves torch's caches as a plain run would."""

import pytest
import torch
from torch import nn
from torch._C._dynamo.eval_frame import _debug_get_precompile_entries
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache

import fxviz

pytestmark = pytest.mark.slow
OPTIONS = pytest.mark.parametrize("option", ["passes", "provenance"])


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


class Counting:
    """A backend that counts its compiles, and the calls of what it compiled."""

    def __init__(self):
        self.compiles = self.calls = 0

    def __call__(self, module, _):
        self.compiles += 1

        def call(*args):
            self.calls += 1
            return module(*args)

        return call


def names(rec):
    return [graph.name.partition(" ")[2] for graph in rec.document.graphs]


def train():
    """Its products are library calls, so no C++ is built."""
    torch.compiler.reset()
    counters.clear()
    x = torch.ones(3, 3, requires_grad=True)
    torch.compile(lambda a, b: a @ b)(x, torch.ones(3, 3)).backward(torch.ones(3, 3))
    return counters["aot_autograd"]["autograd_cache_hit"], counters["inductor"]["fxgraph_cache_hit"]


@OPTIONS
def test_a_recorded_compile_fills_the_cache_and_a_warm_cache_hides_nothing(option):
    with fresh_cache(), torch.compiler._cache.CacheArtifactManager.with_fresh_cache():
        with fxviz.record(**{option: True}) as cold:
            train()
            _, saved = torch.compiler.save_cache_artifacts()
        assert (len(saved.aot_autograd_artifacts), len(saved.inductor_artifacts)) == (1, 2)
        assert train() == (1, 2)
        with fxviz.record(**{option: True}) as warm:
            assert train() == (0, 0)
        assert train() == (1, 2)
    assert names(warm) == names(cold)
    assert all(graph.snapshot for graph in warm.document.graphs)
    assert warm.document.warnings == []


@OPTIONS
def test_only_what_the_block_calls_is_compiled_again(option):
    """Dynamo keeps the entries of all of torch's own modules on one code object."""
    backend, x = Counting(), torch.ones(2)
    called, other = (torch.compile(each, backend=backend) for each in (nn.ReLU(), nn.Tanh()))
    called(x), other(x)
    with fxviz.record(**{option: True}) as rec:
        called(x), called(x)
    assert backend.compiles == 3
    assert [len(graph.search("op:relu")) for graph in rec.document.graphs] == [1]
    called(x), other(x)
    assert (backend.compiles, backend.calls) == (3, 6)


def helper(x):
    torch._dynamo.graph_break()
    return x.cos()


def broken(x):
    return helper(x.sin()).exp()


def test_the_frames_after_a_graph_break_are_compiled_again_each_time():
    backend, x = Counting(), torch.ones(2)
    compiled = torch.compile(broken, backend=backend)
    compiled(x)
    with torch._dynamo.config.patch(recompile_limit=2):
        for _ in range(3):
            with fxviz.record(passes=True) as rec:
                compiled(x)
            assert len(rec.document.graphs) == 3
            assert not any(each.recompile_reasons for each in rec.document.compiles)
    assert (backend.compiles, backend.calls) == (12, 12)


def test_a_function_that_reached_the_limit_is_recorded_and_stays_compiled():
    backend = Counting()
    compiled = torch.compile(lambda x: x.sin(), backend=backend, dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=2):
        for size in (2, 3, 4):
            compiled(torch.ones(size))
        with fxviz.record(passes=True) as rec:
            compiled(torch.ones(2))
        compiled(torch.ones(2)), compiled(torch.ones(3))
    assert (len(rec.document.graphs), backend.compiles, backend.calls) == (1, 3, 5)


def test_a_stance_that_forbids_compiles_is_kept():
    backend = Counting()
    compiled = torch.compile(lambda x: x.sin(), backend=backend)
    compiled(torch.ones(2))
    with torch.compiler.set_stance("fail_on_recompile"), fxviz.record(passes=True):
        compiled(torch.ones(2))
    assert (backend.compiles, backend.calls) == (1, 2)


def test_nested_recorders_and_a_reset_inside_leave_nothing_on_the_code():
    compiled = torch.compile(broken, backend="eager")
    compiled(torch.ones(2))
    with fxviz.record(passes=True) as outer:
        with fxviz.record(provenance=True):
            pass
        compiled(torch.ones(2))
    assert len(outer.document.graphs) == 3
    assert _debug_get_precompile_entries(broken.__code__) == []
    with fxviz.record(passes=True) as rec:
        torch.compiler.reset()
        compiled(torch.ones(2))
    assert len(rec.document.graphs) == 3
