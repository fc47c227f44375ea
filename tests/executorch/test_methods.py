"""Lowerings with several methods."""

import copy
import logging

import lowering
import models
import pytest
import torch
import transformers as hf
from executorch.devtools.backend_debug import get_delegation_info
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import fxviz

pytestmark = pytest.mark.slow


def cached_llama():
    config = hf.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = hf.LlamaForCausalLM(config).eval()
    model.generation_config = hf.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": 16},
    )
    return TorchExportableModuleWithStaticCache(model)


def test_each_method_of_a_quantised_llama_is_traced_and_counted():
    model = cached_llama()
    inputs = {
        method: (torch.randint(64, (1, length)), None, torch.arange(length))
        for method, length in (("prefill", 6), ("decode", 1))
    }
    programs = {method: torch.export.export(model, args) for method, args in inputs.items()}
    with fxviz.record(programs) as rec:
        quantised = {
            method: torch.export.export(models.quantise(programs[method].module(), args), args)
            for method, args in inputs.items()
        }
        rec.step("quantised", quantised)
        rec.step("lowered", edge := lowering.to_edge(quantised))

    for method in inputs:
        first, *_, last = (graph for graph in rec.document.graphs if graph.path == (method,))
        report = rec.document.delegation(last)
        info = get_delegation_info(edge.exported_program(method).graph_module)
        picks = info.delegation_by_operator["getitem"]  # ExecuTorch counts these as ops.
        assert (report.partitions, report.total.delegated, report.total.fallback) == (
            info.num_delegated_subgraphs,
            info.num_delegated_nodes - picks.delegated,
            info.num_non_delegated_nodes - picks.non_delegated,
        )
        ops = [node for node in last.by_id.values() if node.status and node.look.form == "op"]
        assert len(ops) > 80
        for node in ops:
            origin = node.history()[0]
            assert origin.graph is first, node.id
            assert origin.source, node.id


class Two(torch.nn.Module):
    def forward(self, x):
        return (x + x).sin()


def two_methods():
    return {
        "first": lowering.exported("softplus"),
        "second": torch.export.export(Two(), (torch.eye(3),)),
    }


def test_methods_open_alike_from_every_source(tmp_path):
    programs = two_methods()
    edge = lowering.to_edge(programs)
    sources = [programs, fxviz.compare(programs, edge), copy.deepcopy(edge)]
    (path := tmp_path / "two.pte").write_bytes((emitted := edge.to_executorch()).buffer)
    for source in (*sources, emitted, path):
        doc = fxviz.load(source)
        assert {graph.path for graph in doc.graphs} == {("first",), ("second",)}
        assert all(change.before.path == change.after.path for change in doc.changes)


def test_wrapped_passes_by_method_stay_with_their_method():
    class Cosines(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            op = ops.edge.aten.cos.default if op == ops.edge.aten.sin.default else op
            return super().call_operator(op, args, kwargs, meta)

    edge = to_edge(two_methods())
    with fxviz.record(edge) as rec:
        edge.transform(rec.wrap({"second": [Cosines()]}))
    changed = [change for change in rec.document.changes if change.rewrites()]
    assert [(each.after.path, list(each.rewrites())) for each in changed] == [
        (("second",), ["sin -> cos"])
    ]


def test_core_ml_gives_its_reasons_with_logging_disabled():
    from executorch.backends.apple.coreml.partition.coreml_partitioner import CoreMLPartitioner

    program = to_edge(two_methods()["second"]).exported_program()
    logging.disable()
    try:
        with fxviz.record() as rec:
            partitioner = CoreMLPartitioner(skip_ops_for_coreml_delegation=["aten.sin.default"])
            rec.step("tagged", partitioner(program))
    finally:
        logging.disable(logging.NOTSET)
    (fallback,) = rec.document.delegation().fallbacks
    assert fallback.op.endswith("sin.default")
    assert fallback.reasons == ["Core ML: it is in skip_ops_for_coreml_delegation."]


def test_a_stage_that_no_partitioner_saw_has_no_report():
    program = lowering.exported("softplus")
    with pytest.raises(fxviz.FxvizError, match="Nothing here was lowered"):
        fxviz.load(program).delegation(0)
