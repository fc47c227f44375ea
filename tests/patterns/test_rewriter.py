"""Explaining the patterns that `replace_pattern` takes."""

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn
from torch.fx.passes.utils.matcher_utils import SubgraphMatcher

import fxviz

aten = torch.ops.aten


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(function, count=2, **options):
    inputs = tuple(torch.ones(3, 3) for _ in range(count))
    return torch.export.export(Calls(function), inputs, **options)


def names(nodes):
    return [node.name for node in nodes]


def add_relu(x, y):
    return torch.relu(x + y)


def twice(x, y):
    return torch.relu(torch.relu(x + y) + y)


def two_results(x, y):
    total = x + y
    return total.sin(), total.cos()


def leaks(x, y):
    total = x + y
    return torch.relu(total), total


# The pattern, the graph, and the first miss: its node, its cause and some of its words.
MISSES = {
    "in place": (add_relu, lambda x, y: torch.relu_(x + y), "relu_", "op", "has torch.relu"),
    "method": (add_relu, lambda x, y: (x + y).relu(), "relu", "op", "is Tensor.relu"),
    "functional": (add_relu, lambda x, y: F.relu(x + y), "relu", "op", "functional.relu"),
    "cast": (add_relu, lambda x, y: torch.relu((x + y).half()), "half", "op", "`add` and `relu`"),
    "cast like another": (
        add_relu,
        lambda x, y: torch.relu((x + y).type_as(y)),
        "type_as",
        "op",
        "between",
    ),
    "cast of one use": (
        lambda x: x * x.sin(),
        lambda x: x.half() * x.sin(),
        "half",
        "op",
        "between",
    ),
    "cast of the other use": (
        lambda x: x * x.sin(),
        lambda x: x * x.half().sin(),
        "half",
        "op",
        "between",
    ),
    "op left out": (
        lambda x: x.sin().half().cos(),
        lambda x: x.sin().cos(),
        "sin",
        "op",
        "Tensor.half in between",
    ),
    "int for float": (
        lambda x: x.sin() * 2.0,
        lambda x: x.sin() * 2,
        "mul",
        "argument",
        "=2, and the pattern has 2.0",
    ),
    "tensor for number": (
        lambda x: x.sin() * 2,
        lambda x, y: x.sin() * y,
        "mul",
        "argument",
        "`y`",
    ),
    "keyword": (
        lambda x: x.sin().sum(1),
        lambda x: x.sin().sum(dim=1),
        "sum_1",
        "argument",
        "dim by keyword",
    ),
    "more arguments": (
        lambda x: x.sin().sum(1),
        lambda x: x.sin().sum(1, keepdim=True),
        "sum_1",
        "argument",
        "keepdim=True",
    ),
    "longer list": (
        lambda x, y: torch.cat([x, y]),
        lambda x, y: torch.cat([x, y, x]),
        "cat",
        "argument",
        "[`x`, `y`, `x`]",
    ),
    "two inputs for one": (
        lambda x: x * x.sin(),
        lambda x, y: x * y.sin(),
        "sin",
        "argument",
        "the same x",
    ),
    "one input for two": (add_relu, lambda x: torch.relu(x + x), "add", "argument", "both x and y"),
    "number first": (
        lambda x: x.sin() * 2,
        lambda x: 2 * x.sin(),
        "mul",
        "operand_order",
        "other way",
    ),
    "inputs swapped": (
        lambda x, y: x * y + x,
        lambda x, y: y * x + x,
        "mul",
        "operand_order",
        "`y` and then `x`",
    ),
    "list swapped": (
        lambda x, y: torch.cat([-x, y]),
        lambda x, y: torch.cat([y, -x]),
        "cat",
        "operand_order",
        "other way",
    ),
    "like branches swapped": (
        lambda x, y: x * 2 + y * 3,
        lambda x, y: y * 3 + x * 2,
        "add",
        "operand_order",
        "other way",
    ),
    "also a result": (add_relu, leaks, "add", "extra_user", "a result of the graph"),
    "cycle": (
        lambda x, y: (x.sin(), x + y),
        lambda x: x + x.sin().cos(),
        "sin",
        "extra_user",
        "cycle",
    ),
    "second result": (
        two_results,
        lambda x, y: ((t := x + y).sin(), t.tan(), y.cos()),
        "tan",
        "op",
        "Tensor.cos",
    ),
    "no second result": (two_results, lambda x, y: (x + y).sin(), "sin", "op", "also returns"),
    "far": (
        lambda x: x.sin().cos().tan().exp().abs().neg(),
        lambda x: x.abs().neg(),
        "x",
        "op",
        "an input",
    ),
}


@pytest.mark.parametrize("case", MISSES)
def test_a_miss_has_its_node_cause_and_words(case):
    pattern, model, node, cause, words = MISSES[case]
    why = fxviz.explain(pattern, fx.symbolic_trace(model))
    assert why.matches == []
    assert (why.misses[0].node.name, why.misses[0].cause) == (node, cause), why
    assert words in why.misses[0].text
    assert why.misses[0].node not in why.misses[0].nodes


def test_the_report_groups_misses_that_are_alike():
    def model(x, y):
        for _ in range(3):
            x = torch.rsqrt(x + 1e-6)
        inner = torch.rsqrt(x + 1e-5) + 1e-5
        return torch.rsqrt(inner) * inner

    why = fxviz.explain(export(lambda x: torch.rsqrt(x + 1e-5), 1), export(model))
    assert str(why).splitlines() == [
        "1 match.",
        "1 near miss: `add_4` also feeds `mul`, outside the pattern.",
        "3 near misses, all alike: `add` has other=1e-06, and the pattern has 1e-05.",
    ]
    assert list(map(names, why.matches)) == [["add_3", "rsqrt_3"]]
    assert [names(miss.nodes) for miss in why.misses[1:]] == [["rsqrt"], ["rsqrt_1"], ["rsqrt_2"]]


def test_defaults_count_as_passed_and_literals_can_be_ignored():
    program = export(lambda x, y: torch.add(x, y, alpha=2).relu())
    pattern = export(add_relu)
    assert "`add` has alpha=2, and the pattern has 1." in str(fxviz.explain(pattern, program))
    for form in (pattern, pattern.module(), pattern.graph):
        why = fxviz.explain(form, program, ignore_literals=True)
        assert (list(map(names, why.matches)), why.misses) == ([["add", "relu"]], [])


def test_a_refused_match_still_blocks_the_one_that_overlaps_it():
    def never(match, graph, pattern):
        return False

    gm = fx.symbolic_trace(lambda x: x.sin().sin().sin())
    why = fxviz.explain(lambda x: x.sin().sin(), gm, match_filters=[never])
    assert [(miss.node.name, miss.cause) for miss in why.misses] == [
        ("sin_1", "check"),
        ("sin_1", "overlap"),
    ]
    assert "the filter never rejected it" in why.misses[0].text
    assert "raised ZeroDivisionError" in str(
        fxviz.explain(lambda x: x.sin(), gm, match_filters=[lambda *_: 1 / 0])
    )


def test_modules_and_their_weights_match_as_upstream_has_it():
    def block(activation):
        return nn.Sequential(nn.Linear(2, 2), activation)

    gm = fx.symbolic_trace(nn.Sequential(block(nn.ReLU())))
    assert SubgraphMatcher(fx.symbolic_trace(block(nn.ReLU())).graph).match(gm.graph) == []
    why = fxviz.explain(block(nn.ReLU()), gm)
    assert "`_0_1` is the module 0.1 (ReLU), and the pattern has the module 1." in str(why)
    model, x = block(nn.ReLU()), torch.ones(1, 2)
    unlifted = torch.export.export(model, (x,)).module()
    assert len(fxviz.explain(torch.export.export(model, (x,)).module(), unlifted).matches) == 1


def test_the_answer_outlives_a_rewrite_and_a_stage_is_searched_as_it_was():
    gm = fx.symbolic_trace(twice)
    code, metas = gm.code, [dict(node.meta) for node in gm.graph.nodes]
    doc, why = fxviz.load(gm), fxviz.explain(add_relu, gm)
    assert (gm.graph.python_code("self").src, [n.meta for n in gm.graph.nodes]) == (code, metas)
    assert len(fx.replace_pattern(gm, add_relu, lambda x, y: x * y)) == 2
    expected = [["add", "relu"], ["add_1", "relu_1"]]
    assert list(map(names, why.matches)) == expected
    for source in (doc, doc[0]):
        matches = fxviz.explain(add_relu, source).matches
        assert matches == [tuple(doc[0][id] for id in ids) for ids in expected]
    assert fxviz.explain(add_relu, gm).matches == []


def test_a_subgraph_is_not_entered_but_is_mentioned_and_can_be_searched():
    program = export(lambda x, y: torch.cond(x.sum() > 0, add_relu, lambda x, y: x - y, (x, y)))
    why = fxviz.explain(export(add_relu), program)
    assert why.matches == []
    assert "also in the subgraph true_graph_0" in str(why)
    body = fxviz.load(program)[0]["cond"].subgraphs[0]
    assert fxviz.explain(export(add_relu), body).matches == [(body["add"], body["relu"])]


def test_a_pattern_at_another_level_is_told_so():
    sizes = {"inputs": ({0: torch.export.Dim.AUTO},) * 2}
    program = export(lambda x, y: torch.relu(x + y) * (x.shape[0] + 1), dynamic_shapes=sizes)
    for source in (program, program.module()):
        with pytest.raises(fxviz.FxvizError, match=r"another level.*torch\.add.*aten\.add\.Tensor"):
            fxviz.explain(lambda x, y: torch.add(x, y), source)
    with pytest.raises(fxviz.FxvizError, match=r"no overload.*aten\.relu\.default"):
        fxviz.explain(lambda x: aten.relu(x), program)
    with pytest.raises(fxviz.FxvizError, match=r"another level.*export the model"):
        fxviz.explain(export(add_relu), fx.symbolic_trace(add_relu))
    mixed = fxviz.explain(lambda x, y: aten.relu.default(x + y), program)
    assert "Part of the pattern is at another level" in str(mixed)
    assert "`add` is aten.add.Tensor, and the pattern has operator.add" in mixed.misses[0].text


def test_a_pattern_that_was_not_decomposed_or_lifted_like_the_graph_is_told_so():
    def gate(x, y):
        return F.linear(F.silu(F.linear(x, y)) * x, y)

    program = export(gate)
    why = fxviz.explain(program, program.run_decompositions())
    assert (why.matches, why.misses) == ([], [])
    assert "no aten.linear.default, and looks decomposed" in str(why)
    assert "decomposed" not in str(fxviz.explain(export(lambda x, y: x @ y), program))
    linear = torch.export.export(nn.Linear(3, 3), (torch.ones(3),))
    assert "takes its weights as inputs" in str(fxviz.explain(linear.module(), linear))


def test_bad_input_is_named(tmp_path):
    def branching(x):
        return x.sin() if x.sum() > 0 else x

    gm = fx.symbolic_trace(add_relu)
    fxviz.load(gm).save(saved := tmp_path / "graph.fxviz")
    for pattern, source, options, message in [
        (branching, gm, {}, "branching cannot be traced: TraceError"),
        (aten.relu.default, gm, {}, "Write a function that calls it"),
        (nn.ReLU, gm, {}, "Pass an instance"),
        (add_relu, nn.ReLU(), {}, "this source is a module or a function"),
        ("relu", gm, {}, "type str is not a pattern"),
        (lambda x, y: x.sin(), gm, {}, "never uses its input 'y'"),
        (lambda x: (x.cos(), x.sin())[1], gm, {}, "never uses the result of 'cos'"),
        (lambda x: x, gm, {}, "returns no op's result"),
        (add_relu, saved, {}, "not a live FX graph"),
        (add_relu, fxviz.compare(gm, gm), {}, r"has 2.*doc\['after'\]"),
        (add_relu, gm, {"match_filters": print}, "a list of functions"),
    ]:
        with pytest.raises(fxviz.FxvizError, match=message):
            fxviz.explain(pattern, source, **options)


def test_showing_and_saving_leave_the_users_document_alone(tmp_path):
    doc = fxviz.load(export(leaks))
    why = fxviz.explain(export(add_relu), doc)
    for suffix in ("html", "svg", "dot", "fxviz"):
        why.save(tmp_path / f"why.{suffix}", source=False)
    assert why._repr_mimebundle_()[0]["text/plain"] == str(why)
    assert ("pattern" in doc[0].overlays, doc[0]["add"].notes) == (False, ())
    for graph in fxviz.load(tmp_path / "why.fxviz"):
        assert graph.overlays["pattern"].values == {"relu": "agrees", "add": "differs"}
        assert not any(node.source for node in graph)


def test_a_near_miss_without_source_keeps_our_words_and_hides_the_users_strings(tmp_path):
    gm = fx.symbolic_trace(lambda x: torch.relu(x.rename("in_the_model")))
    why = fxviz.explain(lambda x: torch.relu(x.rename("in_the_pattern")), gm)
    assert "'in_the_model'" in why.misses[0].text
    why.save(tmp_path / "why.fxviz", source=False)
    graphs = fxviz.load(tmp_path / "why.fxviz")
    texts = {note.text for graph in graphs for node in graph for note in node.notes}
    name = "names" if hasattr(torch.Tensor, "rename") else "arg1"  # Newer releases lack the method.
    assert texts == {f"rename has {name}=<left out>, and the pattern has <left out>."}
