"""Saved activations against `saved_tensors_hooks`, and live bytes against the allocator."""

import os

import pytest
import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint
from trace_logs import logged_to

import fxviz


class Views(nn.Module):
    """Saves an input, a weight's view, two halves of one result, and a sliver of another."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(8, 16), nn.Linear(8, 32)])
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        left, right = self.blocks[0](x).chunk(2, dim=1)
        return self.blocks[1](self.norm(left * right))[:, :2].sin().sum()


def train(function, x, backend="aot_eager", log=os.devnull):
    """The forward and backward graphs, and the bytes of each storage that autograd saved."""
    torch.compiler.reset()
    compiled, storages = torch.compile(function, backend=backend), {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with fxviz.record() as rec, logged_to(log):
        compiled(x).backward()
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        compiled(x)
    doc = rec.document
    return doc["0/0 aot_forward_graph"], doc["0/0 aot_backward_graph"], sorted(storages.values())


def saved(graph):
    return sorted(graph.overlays["saved_bytes"].values.values())


@pytest.fixture(scope="module")
def views():
    return train(Views(), torch.ones(5, 8))


def test_saved_bytes_are_those_of_the_storages_that_autograd_holds(views):
    forward, _, storages = views
    assert saved(forward) == storages
    assert forward.summary["Saved in all"].rows[-1][-1] == f"{sum(storages):,}"
    assert forward.search("is:input has:saved_bytes")[0].values["saved_bytes"] == 5 * 8 * 4


def test_a_log_gives_the_same_bytes(tmp_path):
    forward, _, storages = train(Views(), torch.ones(5, 8), log=tmp_path / "trace.log")
    printed = fxviz.load(tmp_path / "trace.log")[forward.name]
    assert saved(printed) == storages
    assert printed.overlays["live_bytes"] == forward.overlays["live_bytes"]


def test_each_modules_sum_is_that_of_the_nodes_that_its_row_finds(views):
    forward = views[0]
    table = forward.summary["Saved by module"]
    assert {row[0] for row in table.rows} >= {"blocks", "blocks.1", "norm"}
    for row, query in zip(table.rows, table.queries, strict=True):
        assert row[-1] == f"{sum(node.values['saved_bytes'] for node in forward.search(query)):,}"


def test_symbolic_sizes_count_as_they_were_traced_and_have_a_formula():
    x = torch.ones(7, 8)
    torch._dynamo.mark_dynamic(x, 0)
    forward, _, storages = train(Views(), x)
    assert saved(forward) == storages
    *_, traced, general = forward.summary["Saved in all"].rows
    symbol = traced[0].removeprefix("total, at ").removesuffix(" = 7")
    fixed, each = general[-1].removesuffix(f" × {symbol}").replace(",", "").split(" + ")
    assert int(fixed) + 7 * int(each) == sum(storages)


def test_an_input_that_is_part_of_a_larger_tensor_keeps_all_of_it():
    forward, _, storages = train(Views(), torch.ones(100, 8)[:5])
    assert saved(forward) == storages and storages[-1] == 100 * 8 * 4


def test_checkpointed_ops_are_marked_as_recomputed():
    layer = nn.Linear(8, 8)

    def step(x):
        return checkpoint(lambda x: layer(x).tanh(), x, use_reentrant=False).exp().sum()

    backend = aot_autograd(
        fw_compiler=lambda gm, _: make_boxed_func(gm.forward),
        partition_fn=min_cut_rematerialization_partition,
    )
    forward, backward, storages = train(step, torch.ones(4, 8), backend)
    marked = {node.target for node in backward.search("has:recomputed")}
    assert {"aten.addmm.default", "aten.tanh.default"} <= marked
    assert not any("backward" in target or target == "aten.mm.default" for target in marked)
    assert saved(forward) == storages


def test_live_bytes_follow_the_allocator():
    def function(x):
        wide = x.repeat(4, 1).sin()
        return (wide.t().sum(1) * x.cos()).sum()

    x = torch.ones(64, 64)
    with torch.profiler.profile(profile_memory=True) as profile:
        function(x)
    events = profile.profiler.kineto_results.events()
    changes = [
        e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()) if e.name() == "[memory]"
    ]
    peak = max(sum(changes[:end]) for end in range(len(changes)))
    torch.compiler.reset()
    with fxviz.record() as rec:
        torch.compile(function, backend="aot_eager")(x)
    graph = rec.document["0/0 aot_inference_graph"]
    live = graph.overlays["live_bytes"].values
    assert live["sin"] == max(live.values()) == peak
    assert live["cos"] == x.nbytes + 64 * 4
    assert graph.summary["Alive at the peak"].queries == ("sin", "repeat", "sin")


def test_backward_starts_with_the_saved_activations_and_no_weights(views):
    forward, backward, _ = views
    activations = int(forward.summary["Saved in all"].rows[0][-1].replace(",", ""))
    first, size = next(iter(backward.overlays["live_bytes"].values.items()))
    own = 0 if backward[first].look.view else backward[first].values["bytes"]
    assert size == activations + 4 + own
