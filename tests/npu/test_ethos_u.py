"""Arm's real Ethos-U flow, against Vela's own reports and a second lowering. Run `make npu`."""

import csv
from typing import Any, NamedTuple

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import fxviz

X = (torch.linspace(-1, 1, 768).reshape(1, 3, 16, 16),)


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.body = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 16, 3, padding=1)
        self.middle, self.head = middle, nn.Linear(16, 10)

    def forward(self, x):
        x = self.middle(self.stem(x).relu())
        x = nn.functional.max_pool2d(self.body(x).relu(), 2)
        return self.head(x.mean((2, 3)))


def ranked(x):
    return torch.sort(x, dim=-1).values


def lower(middle, spec=None):
    spec = spec or EthosUCompileSpec("ethos-u55-128")
    quantizer = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config())
    program = torch.export.export(Net(middle).eval(), X)
    observed = prepare_pt2e(program.module(check_guards=False), quantizer)
    observed(*X)
    return to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(observed), X),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )


def blobs(edge):
    module = edge.exported_program().graph_module
    return [each.processed_bytes for name, each in module.named_children() if "lowered" in name]


@pytest.fixture(scope="module")
def sorting():
    with fxviz.record(passes=True) as rec:
        lower(ranked).to_executorch()
    return rec.document


class Whole(NamedTuple):
    doc: Any
    edge: Any
    summary: dict
    layers: list
    unrecorded: Any


@pytest.fixture(scope="module", params=["ethos-u55-128", "ethos-u85-256"])
def whole(request, tmp_path_factory):
    """A model that is all delegated, with the reports of a lowering that fxviz does not watch."""
    with fxviz.record() as rec:
        rec.step("lowered", edge := lower(nn.Identity(), EthosUCompileSpec(request.param)))
    folder = tmp_path_factory.mktemp("vela")
    spec = EthosUCompileSpec(request.param, extra_flags=["--verbose-performance"])
    unrecorded = lower(nn.Identity(), spec.dump_intermediate_artifacts_to(str(folder)))
    (summary,), layers = (
        list(csv.DictReader(next(folder.rglob(name)).read_text().splitlines()))
        for name in ("*_summary_*.csv", "*_per-layer.csv")
    )
    return Whole(rec.document, edge, summary, layers, unrecorded)


def test_every_fallback_has_a_reason_and_only_sort_is_a_fix(sorting, whole):
    assert sorting.warnings == []
    report = sorting.delegation()
    reasons = [node.reason for node in report.graph.search("is:fallback")]
    assert len(reasons) == 5 and sum("partition's border" in each for each in reasons) == 4
    assert not any("came from" in each for each in reasons)
    (fix,) = report.fixes
    assert fix.ops == ("sort",) and "BaseTOSASupportList" in fix.reasons[0]
    assert fix.partitions_saved == report.partitions - len(blobs(whole.edge)) == 1
    assert whole.doc.delegation().fixes == []


def test_the_users_layers_are_delegated_in_the_first_stage(sorting):
    statuses = {node.look.label: node.status for node in sorting[0].nodes if node.status}
    assert statuses.pop("sort") == "fallback" and set(statuses.values()) == {"delegated"}


def test_the_missing_sort_kernel_comes_first_and_quantised_ops_raise_no_alarm(sorting):
    first, second = (each for each in sorting.findings if each.severity != "info")
    assert (first.kind, second.kind) == ("runtime", "fallback")
    assert "self.middle(" in first.source.code and first.source == second.source


def test_no_stage_stands_for_what_happened_between_two_passes(sorting):
    names = [graph.name for graph in sorting.graphs]
    assert "FoldAndAnnotateQParamsPass" in names
    assert not [name for name in names if name.startswith("before") or "Adapter" in name]


def test_a_partition_has_the_figures_of_velas_own_summary(whole, tmp_path):
    whole.doc.save(tmp_path / "shared.fxviz", source=False)
    for doc in (whole.doc, fxviz.load(tmp_path / "shared.fxviz")):
        graph = doc[-1]
        (call,) = [node for node in graph.nodes if node.partition == node.id]
        for name, areas in (("sram", ["sram"]), ("flash", ["on_chip_flash", "off_chip_flash"])):
            kibibytes = sum(float(whole.summary[f"{area}_memory_used"]) for area in areas)
            overlay = graph.overlays.get(f"npu_{name}_bytes")
            assert (overlay.values[call.id] if overlay else 0) == 1024 * kibibytes
        total = int(whole.summary["cycles_total"])
        assert sum(graph.overlays["npu_cycles"].values.values()) == total
        assert f"{total:,} cycles" in doc.findings[0].title


def test_each_layers_cycles_are_on_the_op_that_the_user_wrote(whole):
    graph = whole.doc[-1]
    ours = {graph[id]: n for id, n in graph.overlays["npu_cycles"].values.items()}
    by_name = {node.module or node.look.label: cycles for node, cycles in ours.items()}

    def theirs(operator):
        return [
            int(row["Op Cycles"]) for row in whole.layers if row["Original Operator"] == operator
        ]

    stem, body, head = theirs("Conv2D")
    # The stem also pays for the change of layout before it.
    assert by_name["stem"] == stem + sum(theirs("Transpose"))
    assert (by_name["body"], by_name["head"]) == (body, head)
    assert by_name["max_pool2d_with_indices"] == sum(theirs("MaxPool"))
    assert not any(node.partition == node.id for node in ours)


def test_recording_leaves_the_blob_as_it_was(whole):
    assert blobs(whole.edge) == blobs(whole.unrecorded)


def test_a_refused_op_keeps_its_reason_though_a_later_pass_renames_it():
    def pools(x):
        return nn.functional.max_pool2d(nn.functional.max_pool2d(x, 2), 2, stride=2, dilation=2)

    with fxviz.record(passes=True) as rec:
        lower(pools).to_executorch()
    (fix,) = rec.document.delegation().fixes
    assert fix.ops == ("max_pool2d",) and "dilation" in fix.reasons[0].lower()
