"""One place of a true match in a real model is spoiled, and the first miss must name it."""

import copy
import random
from collections import Counter

import models
import pytest
import torch
from torch import fx
from torch._inductor import pattern_matcher as inductor
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.subgraph_rewriter import replace_pattern_with_filters

import fxviz

aten = torch.ops.aten


def norm(x):
    variance = aten.mean.dim(aten.pow.Tensor_Scalar(x, 2), [-1], True)
    return aten.mul.Tensor(x, aten.rsqrt.default(aten.add.Tensor(variance, 1e-6)))


def gate(x, weight, up, down):
    opened = aten.silu.default(aten.linear.default(x, weight))
    return aten.linear.default(aten.mul.Tensor(opened, up), down)


def rotary(first, second, sin):
    return aten.mul.Tensor(aten.cat.default([aten.neg.default(first), second], -1), sin)


def feed_forward(x, w1, b1, w2, b2):
    hidden = aten.gelu.default(aten.linear.default(x, w1, b1))
    return aten.dropout.default(aten.linear.default(hidden, w2, b2), 0.1, False)


def _other_op(graph, nodes, rng):
    node = rng.choice(nodes)
    packet = node.target.overloadpacket
    overloads = [getattr(packet, name) for name in packet.overloads() if "out" not in name]
    others = [aten.sub.Tensor if len(node.args) > 1 else aten.tanh.default, *overloads[:2]]
    node.target = rng.choice([other for other in others if other is not node.target])
    return node, "op"


def _extra_op(graph, nodes, rng):
    user, node = rng.choice(
        [(n, used) for n in nodes for used in n.all_input_nodes if used in nodes]
    )
    target, arg = rng.choice([(aten.to.dtype, torch.float16), (aten.view.default, [2, 12, -1])])
    with graph.inserting_before(user):
        extra = graph.call_function(target, (node, arg))
    user.replace_input_with(node, extra)
    return extra, "op"


def _other_literal(graph, nodes, rng):
    places = [(n, i) for n in nodes for i, arg in enumerate(n.args) if isinstance(arg, int | float)]
    if places:
        node, place = rng.choice(places)
        value = node.args[place]
        node.update_arg(place, not value if isinstance(value, bool) else value * 3)
        return node, "argument"


def _swap(graph, nodes, rng):
    if products := [node for node in nodes if node.target in (aten.mul.Tensor, aten.add.Tensor)]:
        node = rng.choice(products)
        node.args = node.args[::-1]
        return node, "operand_order"


def _second_user(graph, nodes, rng):
    node, output = rng.choice(nodes[:-1]), graph.output_node()
    with graph.inserting_before(output):
        output.args = ((*output.args[0], graph.call_function(aten.sum.default, (node,))),)
    return node, "extra_user"


def _overlap(graph, nodes, rng):
    """A second gate, whose first `linear` is the last of this one."""
    last = nodes[-1]
    if last.target is aten.linear.default:
        (user,) = last.users
        with graph.inserting_before(user):
            opened = graph.call_function(aten.silu.default, (last,))
            product = graph.call_function(aten.mul.Tensor, (opened, nodes[0].args[0]))
            second = graph.call_function(aten.linear.default, (product, nodes[0].args[1]))
        user.replace_input_with(last, second)
        return last, "overlap"


def _refuse(graph, nodes, rng):
    nodes[-1].meta["refused"] = True
    return nodes[-1], "check"


def _by_rewriter(pattern, gm):
    """Gives what `explain` says, and then what the real rewrite matched."""
    filters = [lambda match, *_: "refused" not in match.returning_nodes[0].meta]
    why = fxviz.explain(pattern, gm, match_filters=filters)
    done = replace_pattern_with_filters(gm, pattern, pattern, filters)
    return why, [[n for p, n in each.nodes_map.items() if p.op != "placeholder"] for each in done]


def _by_inductor(pattern, gm):
    rules, done = inductor.PatternMatcherPass(), []

    @inductor.register_graph_pattern(
        inductor.fx_to_pattern(pattern, argnames="abcde"),
        lambda match: "refused" not in match.output_node().meta,
        pass_dict=rules,
    )
    def fuse(match, **inputs):
        done.append(match.nodes)
        fused = match.graph.call_function(aten.stack.default, (list(inputs.values()),))
        match.output_node().replace_all_uses_with(fused)
        match.erase_nodes()

    why = fxviz.explain(rules, gm)
    rules.apply(gm)
    return why, done


@pytest.fixture(scope="module")
def cases():
    llama, bert = (torch.export.export(*build()) for build in (models.llama, models.bert))
    pairs = [(llama, norm), (llama, gate), (llama, rotary), (bert, feed_forward)]
    return [(program.graph_module, fx.symbolic_trace(pattern)) for program, pattern in pairs]


@pytest.mark.slow
def test_the_first_miss_is_the_spoiled_place_and_the_matches_are_the_matchers(cases):
    spoilers = [_other_op, _extra_op, _other_literal, _swap, _second_user, _overlap, _refuse]
    sites = [[[n.id for n in nodes] for nodes in fxviz.explain(p, gm).matches] for gm, p in cases]
    assert list(map(len, sites)) == [5, 2, 4, 2]
    rng, causes, wrong = random.Random(16), Counter(), []
    for attempt in range(200):
        planted = None
        while not planted:
            index = rng.randrange(len(cases))
            original, pattern = cases[index]
            graph, site = copy.deepcopy(original.graph), rng.choice(sites[index])
            nodes = [node for node in graph.nodes if node.name in site]
            planted = spoilers[attempt % len(spoilers)](graph, nodes, rng)
        node, cause = planted
        causes[cause] += 1
        why, real = (_by_rewriter, _by_inductor)[attempt % 2](
            pattern, _LazyGraphModule(original, graph)
        )
        found = sorted(sorted(n.name for n in nodes) for nodes in why.matches)
        assert found == sorted(sorted(n.name for n in nodes) for nodes in real)
        if [(miss.node.name, miss.cause) for miss in why.misses[:1]] != [(node.name, cause)]:
            wrong.append((attempt, node.name, cause, why.misses[:1]))
    assert len(causes) == 6
    assert wrong == []
