"""`graph.memory()`, against the allocator and against ExecuTorch's plan."""

from itertools import combinations

import models
import pytest
import torch
from peak_sweep import measured_peak
from torch import nn

import fxviz


# Python's caller holds an input to the end. These return theirs, so that the graph does too.
def views(given):
    x = given.repeat(8, 1).relu_().reshape(-1, 32).contiguous().to(torch.float32)
    x = nn.functional.dropout(x, 0.5, training=False).chunk(2)[1]
    return x.view(8, -1, 4).transpose(0, 1).reshape(-1)[:1] + 1, given


def several_results(x):
    return x.repeat(4, 1).max(1, keepdim=True)[0].expand(-1, 1000).sum(), x


@pytest.mark.parametrize("function", [views, several_results])
@pytest.mark.parametrize("capture", ["run", "export"])
def test_the_peak_is_the_allocators(function, capture):
    x = torch.ones(64, 64)
    model = type("Model", (nn.Module,), {"forward": lambda _, x: function(x)})()
    memory = fxviz.load(model, (x,), capture=capture)[0].memory()
    # A kernel wraps each Python number in a tensor of its own.
    assert memory.peak_bytes == pytest.approx(measured_peak(function, x), abs=32)
    assert sum(memory.alive_bytes.values()) == memory.peak_bytes and memory.node in memory.alive


@pytest.mark.parametrize("clears", [False, True])
def test_what_a_training_step_keeps_is_alive_to_its_end(clears):
    model, x = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)), torch.ones(2, 32)
    optimizer = torch.optim.Adam(model.parameters())

    def step(x):
        model(x).sum().backward()
        optimizer.step()
        if clears:
            optimizer.zero_grad()

    *_, at_the_end = fxviz.load(step, (x,))[0].memory().live_bytes.values()
    weights = sum(each.nbytes for each in model.parameters())
    # Adam has two moments of each weight. The last op also reads two of a bias's size.
    assert 0 <= at_the_end - (2 if clears else 3) * weights < 3 * model[1].bias.nbytes


def test_only_one_branch_is_alive():
    class Branches(nn.Module):
        def forward(self, x):
            return torch.cond(
                x.sum() > 0, lambda x: x.repeat(9).sum(), lambda x: x.repeat(5).sum(), (x,)
            )

    x = torch.ones(100)
    memory = fxviz.load(torch.export.export(Branches(), (x,)))[0].memory()
    assert memory.peak_bytes == 10 * x.nbytes + 4 + 1 and "true_graph" in memory.node.id


def test_the_peak_stands_beside_the_plan_of_a_program_and_its_file(lower, tmp_path):
    program = lower(torch.export.export(*models.small())).to_executorch()
    (tmp_path / "a.pte").write_bytes(program.buffer)
    arenas = sum(program.executorch_program.execution_plan[0].non_const_buffer_sizes)
    for doc in (fxviz.load(program), fxviz.load(tmp_path / "a.pte")):
        memory = doc[0].memory()
        assert 0 < memory.peak_bytes <= memory.planned_bytes == arenas
        plan = doc.costs(doc[0])[1].plan
        assert len(plan) > 3 and max(slot.offset + slot.bytes for slot in plan) <= arenas
        for one, other in combinations(plan, 2):
            if one.start <= other.end and other.start <= one.end:
                low, high = sorted((one, other), key=lambda slot: slot.offset)
                assert low.offset + low.bytes <= high.offset
