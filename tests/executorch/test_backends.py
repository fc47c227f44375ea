"""What Arm, Qualcomm and Core ML say, as far as that can be run without their SDKs."""

from types import SimpleNamespace

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from models import Calls

import fxviz

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(Calls(lambda x: x.exp().erf().tanh().neg()), (torch.ones(3),))


def reasons(exported, backend, check, dropped=()):
    """By op, why it fell back under a partitioner that asks `check` and then drops some ops."""

    class Asking(Partitioner):
        def partition(self, program):
            for node in program.graph.nodes:
                is_taken = node.op == "call_function" and check.is_node_supported({}, node)
                if is_taken and node.name.split("_")[1] not in dropped:
                    node.meta["delegation_tag"] = "all"
            return PartitionResult(program, {"all": DelegationSpec(backend, [])})

    program = to_edge(exported).exported_program()
    with fxviz.record() as rec:
        rec.step("tagged", Asking()(program))
    return {n.look.label: n.reason for n in rec.document[-1].search("is:fallback")}


def test_arms_reasons_are_those_of_its_own_report(exported):
    from executorch.exir.backend.utils import WhyNoPartitionReporter

    reporter = WhyNoPartitionReporter()

    def supported(_, node):
        if "erf" in node.name:
            reporter.report_reject(node, "Needs a table")
        return "exp" in node.name or "neg" in node.name

    check = reporter.wrap_check(SimpleNamespace(is_node_supported=supported), "Not listed")
    found = reasons(exported, "TOSABackend", check)
    assert found == {"erf": "TOSA: Needs a table.", "tanh": "TOSA: Not listed."}
    assert reporter.get_table_report().count("Not listed") == 1


def test_qualcomms_warnings_and_silent_drops_are_told_from_its_list(exported, monkeypatch):
    from executorch.backends.qualcomm.partition import qnn_partitioner as qnn

    def supported(self, _, node):
        if "erf" in node.name:
            qnn.logger.warning(f"[QnnPartitioner] {node.target.__name__} | Skipped: needs V69")
            qnn.logger.warning("A remark about no op")
        return "exp" in node.name or "neg" in node.name

    monkeypatch.setattr(qnn.QnnOperatorSupport, "is_node_supported", supported)
    found = reasons(exported, "QnnBackend", object.__new__(qnn.QnnOperatorSupport), ["neg"])
    assert found.keys() == {"erf", "tanh", "neg"} and found["erf"] == "QNN: needs V69."
    assert "on its list" in found["tanh"] and "supports this node, but" in found["neg"]


def test_core_mls_reason_is_about_the_node_and_has_no_schema(exported, monkeypatch):
    from executorch.backends.apple.coreml.partition import coreml_partitioner as coreml

    def overrides(self, node):
        for neighbour in node.users:
            self.should_skip_op_for_delegation(getattr(neighbour.target, "__name__", ""))
        if "erf" in node.name:
            self.log_once(f"{node.target} in bfloat16 is refused.  Overriding op support.")
        return "erf" in node.name

    checks = coreml._OperatorsSupportedForCoreMLBackend
    monkeypatch.setattr(checks, "should_override_support", overrides)
    assert reasons(exported, "CoreMLBackend", checks(["aten.tanh.default"])) == {
        "erf": "Core ML: this operator in bfloat16 is refused.",
        "tanh": "Core ML: it is in skip_ops_for_coreml_delegation.",
    }


@pytest.fixture(scope="module")
def closed(exported, tmp_path_factory):
    """A .pte of one Qualcomm delegate, whose blob cannot be opened."""
    from executorch.exir.lowered_backend_module import LoweredBackendModule

    path = tmp_path_factory.mktemp("closed") / "qnn.pte"
    program = to_edge(exported).exported_program()
    path.write_bytes(LoweredBackendModule(program, "QnnBackend", b"blob", []).buffer())
    return path


def test_each_of_qualcomms_figures_has_its_own_unit(closed):
    from executorch.devtools.etdump import schema_flatcc as schema
    from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc

    shown = {
        "RPC time (us)": "1.5 ms",
        "VTCM (bytes)": "1,500 B",
        "HVX threads (count)": "1,500",
        "exp:OpId_2 (cycles)": "1,500 cycles",
        "erf": "1,500 in the backend's own unit",
    }
    events = [schema.ProfileEvent(None, 0, 0, -1, name, None, 0, 1500) for name in shown]
    events.append(schema.ProfileEvent("DELEGATE_CALL", 0, 0, -1, None, None, 10, 210))
    run = schema.RunData("Execute", -1, [], [schema.Event(each, None, None) for each in events])
    doc = fxviz.load(closed)
    doc.add_etdump(serialize_to_etdump_flatcc(schema.ETDumpFlatCC(0, [run])), ticks_per_ms=100)
    (call,) = doc[0].search("has:time_ms")
    (table,) = (block for block in call.blocks if block.title == "Timed inside the delegate")
    assert (call.values["time_ms"], dict(table.rows)) == (2, shown)


def test_a_delegate_that_cannot_be_opened_has_no_share(closed):
    from fxviz.gate import difference

    doc = fxviz.load(closed)
    assert "an unknown number of ops delegated" in str(doc.delegation())
    assert dict(doc[0].summary["Share delegated"].rows) == {"by ops": "unknown", "partitions": "1"}
    gate = difference(doc, doc, [], [])
    assert gate.methods[0].new.delegated_share is None and "%" not in gate.report().text()
    (query,) = doc[0].summary["Delegates with an unknown number of ops"].queries
    assert [node.backend for node in doc[0].search(query)] == ["QnnBackend"]
