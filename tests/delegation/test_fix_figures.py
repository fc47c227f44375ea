"""A fix is named for an op, and its figures are right or unknown."""

import itertools

import models
import pytest
import torch
from torch import nn
from torch.export import Dim, export

import fxviz
from fxviz.model.sizes import largest_size

pytestmark = pytest.mark.slow
X = (torch.ones(4, 4),)


def xnnpack(program, *options, **settings):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    return to_edge_transform_and_lower(
        program, partitioner=[XnnpackPartitioner(**each) for each in options], **settings
    )


def reopened(doc, folder):
    doc.save(folder / "saved.fxviz")
    return fxviz.load(folder / "saved.fxviz")


def saved_by(doc):
    return {fix.name: fix.partitions_saved for fix in doc.delegation().fixes}


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        output = nn.functional.softplus(self.layer(x))
        _ = output.cumsum(0)
        relu = _.erf()
        return relu + relu


def test_fixes_are_not_named_for_variables(tmp_path):
    doc = fxviz.load(xnnpack(export(Named(), X, strict=True), {}))
    for each in (doc, reopened(doc, tmp_path)):
        assert {f.origin for f in each.delegation().fallbacks} == {"softplus", "cumsum", "erf"}


def test_fixes_are_not_named_for_observers_or_inputs():
    with fxviz.record(passes=True) as rec:
        quantised = models.quantise(export(Named(), X, strict=True).module(), X)
        edge = xnnpack(export(quantised, X, strict=True), {"configs": only("add")})
    written = {"linear", "softplus", "cumsum", "erf", "add"}
    for doc in (rec.document, fxviz.load(edge)):
        report = doc.delegation()
        assert "quantize_per_tensor" in {each.origin for each in report.fallbacks}
        assert {"linear"} < {op for fix in report.fixes for op in fix.ops} <= written


def only(*ops):
    from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS

    return [each for each in ALL_PARTITIONER_CONFIGS if each.target_name.split(".")[0] in ops]


def test_nothing_is_promised_where_no_partition_merges(tmp_path):
    program = export(models.Calls(lambda x: x.sigmoid().erf().sigmoid()), X)
    with fxviz.record() as rec:
        rec.step("lowered", edge := xnnpack(program, {"per_op_mode": True}))
        unrecorded = fxviz.load(edge)
        rec.step("emitted", edge.to_executorch())
    for doc in (rec.document, reopened(rec.document, tmp_path), unrecorded):
        assert saved_by(doc) == {"erf": None} and "unknown" in str(doc.delegation())


def test_partitions_that_touch_show_that_none_merge_even_in_a_pte(tmp_path):
    program = export(models.Calls(lambda x: x.abs().sigmoid().erf().sigmoid()), X)
    (tmp_path / "m.pte").write_bytes(xnnpack(program, {"per_op_mode": True}).to_executorch().buffer)
    assert saved_by(fxviz.load(tmp_path / "m.pte")) == {"erf": None}


@pytest.mark.parametrize(
    ("function", "per_op_mode", "saved"),
    [
        (lambda x: x.sigmoid().erf().sigmoid(), True, None),
        (lambda x: x.abs().sigmoid().erf().sigmoid(), False, 1),
    ],
)
def test_a_file_promises_only_what_its_partitions_prove(function, per_op_mode, saved, tmp_path):
    program = export(models.Calls(function), X)
    edge = xnnpack(program, {"per_op_mode": per_op_mode}, generate_etrecord=True)
    (emitted := edge.to_executorch()).save(str(tmp_path / "m.pte"))
    emitted.get_etrecord().save(tmp_path / "m.etrecord")
    for name in ("m.pte", "m.etrecord"):
        assert saved_by(fxviz.load(tmp_path / name)) == {"erf": saved}


def test_a_fix_does_not_merge_what_an_earlier_partitioner_took_op_by_op():
    program = export(models.Calls(lambda x: x.abs().sigmoid().neg().abs().tanh().abs()), X)
    first = {"configs": only("sigmoid"), "per_op_mode": True}

    def lowered(*ops):
        with fxviz.record() as rec:
            rec.step("lowered", xnnpack(program, first, {"configs": only("abs", *ops)}))
        return rec.document

    doc = lowered()
    again = {op: lowered(op).delegation().partitions for op in ("neg", "tanh")}
    assert saved_by(doc) == {op: doc.delegation().partitions - n for op, n in again.items()}


def test_nothing_is_saved_where_nothing_was_partitioned(tmp_path):
    program = export(models.Calls(torch.erf), X)
    (tmp_path / "m.pte").write_bytes(xnnpack(program).to_executorch().buffer)
    assert saved_by(fxviz.load(tmp_path / "m.pte")) == {"erf": None}


def test_the_bytes_of_a_size_that_shrinks_are_those_of_its_largest():
    model = models.Calls(lambda x: torch.ones(20 - x.shape[0]).sigmoid())
    program = export(model, X, dynamic_shapes=({0: Dim("rows", min=3, max=16)},))
    (fallback,) = (f for f in fxviz.load(xnnpack(program, {})).delegation().fallbacks if f.borders)
    assert (fallback.bytes, fallback.bytes_at_most) == (model(torch.ones(3, 4)).nbytes, True)


@pytest.mark.parametrize(
    "size", ["a*(9 - b)", "-a + 2*b", "(40 - a)//b", "b % 4", "a**2 - a*b", "Max(1, 8 - a)"]
)
def test_no_value_of_the_symbols_gives_a_size_above_the_bound(size):
    values = itertools.product(range(8), range(3, 9))
    largest = max(eval(size, {"a": a, "b": b, "Max": max}) for a, b in values)
    assert largest <= largest_size(size, {"a": (2, 7), "b": (3, 8)})
    assert largest_size(size, {"a": (2, None), "b": (3, None)}) is None
