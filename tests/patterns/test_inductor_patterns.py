"""Explaining Inductor's patterns, against its own `match` and `apply`."""

import pytest
import torch
from torch import fx
from torch._dynamo.utils import counters
from torch._inductor import pattern_matcher as pm
from torch._inductor.pattern_matcher import Arg, CallFunction, KeywordArg
from torch.fx.experimental.proxy_tensor import make_fx

import fxviz

aten = torch.ops.aten


def traced(function, mode="fake", dtype=torch.float32):
    return make_fx(function, tracing_mode=mode)(*(torch.ones(4, 4, dtype=dtype) for _ in "xy"))


def firsts(why):
    return [(miss.node.name, miss.cause) for miss in why.misses]


def mm_add():
    return CallFunction(aten.add, CallFunction(aten.mm, Arg(), Arg()), KeywordArg("bias"))


def in_a_pass(pattern, check=lambda match: True):
    rules = pm.PatternMatcherPass()
    rules.fired = []

    @pm.register_graph_pattern(pattern, check, pass_dict=rules)
    def fuse(match, *args, **kwargs):
        rules.fired.append(match)

    return rules


def test_an_expression_matches_where_its_own_match_does():
    def model(x, y):
        shared = x @ y
        return (x @ y + y) * (y + y @ x) * (shared + x) * shared

    gm, pattern = traced(model), mm_add()
    why = fxviz.explain(pattern, gm)
    assert [nodes[-1].live for nodes in why.matches] == [
        n for n in gm.graph.nodes if pattern.match(n)
    ]
    assert firsts(why) == [("mm", "extra_user"), ("add_1", "operand_order")]


def test_a_pass_runs_no_handler_and_leaves_no_mark_or_guard():
    def is_small(match):
        return bool(match.kwargs["bias"].meta["val"].shape[0] < 3)

    gm, rules = traced(lambda x, y: x @ y + y, "symbolic"), in_a_pass(mm_add(), is_small)
    sizes = next(iter(gm.graph.nodes)).meta["val"].fake_mode.shape_env

    def state():
        metas = [list(node.meta) for node in gm.graph.nodes]
        return (
            metas,
            len(sizes.guards),
            dict(sizes.var_to_range),
            list(rules.patterns),
            dict(counters["inductor"]),
        )

    before = state()
    assert "the extra check is_small rejected it" in str(fxviz.explain(rules, gm))
    assert len(fxviz.explain(taking := in_a_pass(mm_add()), gm).matches) == 1
    assert (state(), taking.fired) == (before, [])


def test_a_pass_stops_at_a_write_and_at_tensors_that_it_cannot_compile():
    def writes(x, y):
        product = x @ y
        x.mul_(2)
        return product + y

    for gm, node in [
        (traced(writes), "mul_"),
        (traced(lambda x, y: x @ y + y, dtype=torch.cfloat), "add"),
    ]:
        why = fxviz.explain(rules := in_a_pass(mm_add()), gm)
        assert (firsts(why), len(why.matches)) == ([(node, "check")], rules.apply(gm))


def test_a_registered_replacement_tells_its_numbers_from_its_check(tmp_path):
    def scaled(x, y):
        return torch.rsqrt(x * y + 1e-5)

    def is_float(match):
        return match.kwargs["x"].meta["val"].dtype == torch.float32

    rules, inputs = pm.PatternMatcherPass(), [torch.ones(2), torch.ones(2)]
    pm.register_replacement(scaled, lambda x, y: x - y, inputs, pm.fwd_only, rules, is_float)
    gm = traced(lambda x, y: scaled(x, y) / torch.rsqrt(y * x + 1e-6))
    why = fxviz.explain(rules, gm)
    assert len(why.matches) == rules.apply(gm) == 1
    assert firsts(why) == [("add_1", "argument")]
    assert why.misses[0].text == "`add_1` has other=1e-06, and the pattern has 1e-05."
    why.save(tmp_path / "why.fxviz")
    assert fxviz.load(tmp_path / "why.fxviz")["scaled"]["add"].notes
    assert "is_float rejected it" in str(fxviz.explain(rules, traced(scaled, dtype=torch.float64)))


def test_lists_several_results_and_counts_of_users():
    gm = traced(lambda x, y: torch.cat([x.sin(), y.sin(), y.cos()]))
    each = CallFunction(aten.cat, pm.ListOf(CallFunction(aten.sin, Arg())))
    assert firsts(fxviz.explain(each, gm)) == [("cos", "op")]

    total = CallFunction(aten.add, Arg(), Arg(), _users=2)
    both = pm.MultiOutputPattern([CallFunction(aten.sin, total), CallFunction(aten.cos, total)])
    gm = traced(lambda x, y: ((a := x + y).sin(), a.cos(), (b := y + x).sin(), b.tan()))
    why = fxviz.explain(both, gm)
    assert [[node.name for node in nodes] for nodes in why.matches] == [["add", "sin", "cos"]]
    assert firsts(why) == [("tan", "op")]
    lone = fxviz.explain(CallFunction(aten.sin, total), traced(lambda x, y: (x + y).sin()))
    assert "`add` has 1 user, and the pattern has _users=2." in str(lone)


def test_keywords_are_read_as_inductor_reads_them():
    gm = traced(lambda x, y: torch.add(x, y, alpha=2) * (x + y))
    plain = CallFunction(aten.add, Arg(), Arg())
    why, taken = fxviz.explain(plain, gm), sum(bool(plain.match(n)) for n in gm.graph.nodes)
    assert len(why.matches) == taken > 0
    assert ["has alpha=2, and the pattern has 1." in each.text for each in why.misses] == [True] * (
        2 - taken
    )
    why = fxviz.explain(CallFunction(aten.add, Arg(), Arg(), alpha=3), gm)
    assert [miss.text[-36:] for miss in why.misses] == [
        "has alpha=2, and the pattern has 3.".rjust(36),
        "has alpha=1, and the pattern has 3.".rjust(36),
    ]


def test_a_pass_names_its_patterns_and_a_check_that_raises():
    rules = in_a_pass(mm_add(), lambda match: match.kwargs["absent"])

    @pm.register_graph_pattern(pm.CallFunctionVarArgs(aten.relu), pass_dict=rules)
    def drop_relu(match, *args): ...

    lines = str(fxviz.explain(rules, traced(lambda x, y: (x @ y + y).relu()))).splitlines()
    assert lines[0] == "1 match: 1 of drop_relu."
    assert lines[1].startswith("1 near miss of fuse: ")
    assert "raised KeyError" in lines[1]
    assert lines[2].endswith("is unknown.")


def test_bad_input_is_named():
    gm = traced(lambda x, y: x @ y + y)
    for pattern, source, options, message in [
        (pm.PatternMatcherPass(), gm, {}, "holds no pattern"),
        (Arg(), gm, {}, "has no op"),
        (mm_add(), gm, {"ignore_literals": True}, "belong to replace_pattern"),
        (CallFunction(torch.add, Arg(), Arg()), gm, {}, "another level"),
        (in_a_pass(mm_add()), fx.symbolic_trace(lambda x, y: x @ y + y), {}, "another level"),
    ]:
        with pytest.raises(fxviz.FxvizError, match=message):
            fxviz.explain(pattern, source, **options)
