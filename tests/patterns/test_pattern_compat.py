"""Each private name of torch still does what `patterns/compat.py` relies on."""

import pytest
import torch
from torch._inductor import pattern_matcher as pm
from torch._inductor.virtualized import V
from torch.fx.experimental.proxy_tensor import make_fx

from fxviz.patterns import compat

aten = torch.ops.aten


def wave(x):
    return x.sin() * 2


def test_composite_operators_are_known():
    ops = (aten.linear.default, aten.addmm.default, aten.sym_size.int, torch.relu)
    assert list(map(compat.is_composite, ops)) == [True, False, False, False]


@pytest.mark.filterwarnings("ignore:Torchinductor does not support")
def test_inductor_skips_complex_tensors():
    assert compat.inductor_matcher() is pm
    for dtype, skipped in ((torch.float32, False), (torch.cfloat, True)):
        _, sin, *_ = make_fx(wave, tracing_mode="fake")(torch.ones(2, dtype=dtype)).graph.nodes
        assert compat.inductor_skips(sin) is skipped


def test_checks_get_the_graphs_fake_mode_and_add_no_guard():
    graph = make_fx(wave, tracing_mode="symbolic")(torch.ones(5)).graph
    value = next(iter(graph.nodes)).meta["val"]
    with compat.as_in_a_compile(graph):
        assert V.fake_mode is value.fake_mode
        assert value.shape[0] < 9
    assert value.fake_mode.shape_env.guards == []


def test_a_registered_replacement_gives_up_its_functions_and_its_exact_pattern():
    rules = pm.PatternMatcherPass()
    pm.register_replacement(wave, lambda x: x.cos(), [torch.ones(2)], pm.fwd_only, rules, bool)
    (entry,) = rules.patterns["call_function", aten.mul.Tensor]
    registered = compat.registered_with(entry.extra_check)
    assert (registered["search_fn"], registered["extra_check"]) == (wave, bool)
    graph = make_fx(wave, tracing_mode="fake")(torch.ones(2)).graph
    *_, mul, _ = graph.nodes
    exact = compat.watch_retracing(match := entry.pattern.match(mul))
    with compat.as_in_a_compile(graph):
        assert entry.extra_check(match)
    assert exact[0] is not entry.pattern and exact[0].match(mul)
