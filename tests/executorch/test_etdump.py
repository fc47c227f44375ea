"""Times and logged outputs of the real ExecuTorch runtime, and the memory plan."""

import random
import statistics

import models
import pytest
import torch
from oracle import contents

import fxviz
from fxviz import FxvizError

pytestmark = pytest.mark.slow


def dump_of(manager, inputs, folder, runs=3):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(
        manager.buffer, enable_etdump=True, debug_buffer_size=10**7
    )
    method = program.load_method("forward")
    for _ in range(runs):
        method.execute(inputs)
    program.write_etdump_result_to_file(str(folder / "run.etdp"), str(folder / "run.bin"))
    return folder / "run.etdp", folder / "run.bin"


@pytest.fixture(scope="module")
def small(lower, tmp_path_factory):
    model, inputs = models.small()
    program = torch.export.export(model, inputs)
    manager = lower(program).to_executorch()
    return manager, inputs, *dump_of(manager, inputs, tmp_path_factory.mktemp("dump"))


def test_each_instructions_time_is_the_inspectors(small, tmp_path):
    from executorch.devtools import Inspector

    manager, _, dump, _ = small
    doc = fxviz.load(manager)
    doc.add_etdump(dump)
    expected = {
        event._instruction_id: event.perf_data.raw
        for block in Inspector(etdump_path=str(dump)).event_blocks
        for event in block.events
        if event.name in ("OPERATOR_CALL", "DELEGATE_CALL")
    }
    timed = [node for node in doc.graphs[0].walk() if "time_ms" in node.values]
    assert [node.look.label for node in timed] == [
        *("_to_dim_order_copy", "XNNPACK", "split_with_sizes_copy", "cumsum", "XNNPACK", "copy_")
    ]
    (slowest,) = (finding for finding in doc.findings if finding.kind == "time")
    assert slowest.nodes[0] is max(timed, key=lambda node: node.values["time_ms"])
    (share,) = (text for text in doc.headlines() if "by time" in text)
    assert "leaving out" not in share
    times = doc.graphs[0].overlays["time_ms"].values
    kept = times.pop(timed[3].id)
    assert any("leaving out 1 op" in text for text in doc.headlines())
    times[timed[3].id] = kept
    for node, (_, raw) in zip(timed, sorted(expected.items()), strict=True):
        assert node.values["time_ms"] == pytest.approx(statistics.median(raw))
        assert node.values["time_spread_ms"] == pytest.approx(max(raw) - min(raw))
    rows = [row[0] for row in doc.graphs[0].summary["Time"].rows]
    assert {"framework", "set-up: Method::init"} <= set(rows)
    assert len(doc.warnings) == 1 and "debug_buffer=" in doc.warnings[0]
    doc.save(tmp_path / "a.fxviz")
    assert contents(fxviz.load(tmp_path / "a.fxviz")) == contents(doc)


def test_a_dump_with_a_newer_schema_gives_its_times_and_a_warning(small):
    manager, _, dump, _ = small
    known, newer = fxviz.load(manager), fxviz.load(manager)
    known.add_etdump(dump)
    newer.add_etdump(dump.read_bytes().replace(b"ED00", b"ED01", 1))
    assert newer[0].overlays["time_ms"].values == known[0].overlays["time_ms"].values
    (warning,) = set(newer.warnings) - set(known.warnings)
    assert "newer ExecuTorch" in warning


def test_a_pte_and_an_etrecord_take_the_same_times(lower, tmp_path):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    model, inputs = models.small()
    manager = to_edge_transform_and_lower(
        torch.export.export(model, inputs),
        partitioner=[XnnpackPartitioner()],
        generate_etrecord=True,
    ).to_executorch()
    manager.save(str(tmp_path / "a.pte"))
    dump, buffer = dump_of(manager, inputs, tmp_path)
    docs = [fxviz.load(source) for source in (manager, tmp_path / "a.pte", manager.get_etrecord())]
    for doc in docs:
        doc.add_etdump(dump, buffer)
    times = [{n.look.label: n.values.get("time_ms") for n in doc.graphs[-1].walk()} for doc in docs]
    assert times[0]["cumsum"] == times[1]["cumsum"] == times[2]["cumsum"] > 0
    shared = docs[2].graphs[-1].overlays["time_ms"]
    assert times[0]["XNNPACK"] in [shared.values[id] for id in shared.shared]
    totals = [sum(doc.graphs[-1].overlays["time_ms"].values.values()) for doc in docs[:2]]
    assert totals[0] == pytest.approx(totals[1])


@pytest.mark.parametrize("build", [models.resnet, lambda: models.llama(1)])
def test_profile_agrees_with_eager(build, lower):
    model, inputs = build()
    program = torch.export.export(model, inputs)
    with fxviz.record(program) as rec:
        rec.step("emitted", lower(program).to_executorch())
    doc = rec.document
    doc.profile(*inputs, runs=2)
    assert doc.warnings == []
    graph = doc.graphs[-1]
    calls = [node for node in graph.nodes if node.partition == node.id]
    assert all(
        call.values["time_ms"] > 0 and call.values["runtime_abs_error"] < 1e-3 for call in calls
    )
    assert max(graph.overlays["runtime_abs_error"].values.values()) < 1e-3
    assert calls[-1].values["sqnr_db"] > 60
    assert all(fallback.time_ms is not None for fallback in doc.delegation().fallbacks)


class TwoCalls(torch.nn.Module):
    def forward(self, x, y):
        z = torch.mm(x, y) + y
        return torch.mm(z.cumsum(0), y) + x


@pytest.mark.parametrize("ids", [(2, 12), ("2", "12")])
@pytest.mark.parametrize("run_first", [False, True])
def test_outputs_from_inside_two_calls_land_on_their_own_nodes(ids, run_first, lower, tmp_path):
    from executorch.devtools.etdump import schema_flatcc as schema
    from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc
    from executorch.exir import to_edge
    from executorch.exir.backend.test.op_partitioner_demo import AddMulPartitionerDemo
    from executorch.exir.scalar_type import ScalarType

    x, y = torch.randn(2, 2), torch.randn(2, 2)
    edge = to_edge(torch.export.export(TwoCalls(), (x, y))).to_backend(AddMulPartitionerDemo())
    for name in ("lowered_module_0", "lowered_module_1"):
        lowered = getattr(edge.exported_program().graph_module, name)
        ops = [n for n in lowered.original_module.graph.nodes if n.op == "call_function"]
        lowered.meta["debug_handle_map"] = {
            id: (op.meta["debug_handle"],) for id, op in zip(ids, ops, strict=True)
        }
    doc = fxviz.load(edge.to_executorch())

    third = torch.mm((x @ y + y).cumsum(0), y)
    values = {
        (0, ids[0]): x @ y,
        (0, ids[1]): x @ y + y,
        (2, ids[0]): third + 0.5,
        (2, ids[1]): third + x,
    }
    events = []
    for offset, (instruction, id) in enumerate(values):
        tensor = schema.Tensor(ScalarType.FLOAT, [2, 2], [2, 1], 16 * offset)
        entry = schema.Value("Tensor", tensor, None, None, None, None, None, None)
        number, text = (id, "") if isinstance(id, int) else (-1, id)
        event = schema.DebugEvent(
            name="",
            chain_index=0,
            instruction_id=instruction,
            debug_entry=entry,
            delegate_debug_id_int=number,
            delegate_debug_id_str=text,
        )
        events.append(schema.Event(profile_event=None, allocation_event=None, debug_event=event))
    run = schema.RunData(name="Execute", bundled_input_index=-1, allocators=[], events=events)
    (tmp_path / "a.etdp").write_bytes(serialize_to_etdump_flatcc(schema.ETDumpFlatCC(0, [run])))
    (tmp_path / "a.bin").write_bytes(torch.stack(list(values.values())).numpy().tobytes())

    steps = [lambda: doc.run(x, y), lambda: doc.add_etdump(tmp_path / "a.etdp", tmp_path / "a.bin")]
    for step in steps if run_first else steps[::-1]:
        step()
    inner = [node for node in doc.graphs[0].walk() if node.status == "delegated"]
    assert [node.look.label for node in inner] == ["mm", "add", "mm", "add"]
    assert [n.values["runtime_abs_error"] for n in inner] == pytest.approx([0, 0, 0.5, 0], abs=1e-5)
    span = f"{(x @ y).min():.4g} … {(x @ y).max():.4g}"
    assert inner[0].blocks[-1].rows == (("f32[2, 2]", span, "0 NaN"),)


def test_bad_dumps_are_named_and_change_nothing(small, lower, tmp_path):
    manager, inputs, dump, buffer = small
    other = lower(torch.export.export(TwoCalls(), (torch.randn(2, 2),) * 2)).to_executorch()
    (tmp_path / "cut").write_bytes(dump.read_bytes()[:-40])
    (tmp_path / "short").write_bytes(buffer.read_bytes()[:100])
    (tmp_path / "empty").touch()
    cases = [
        (other, (dump,), "is not of this program: .*instruction"),
        (manager, (tmp_path / "cut",), "truncated"),
        (manager, (tmp_path / "empty",), "without event tracing"),
        (manager, (buffer,), "not an ETDump"),
        (manager, (dump, tmp_path / "none"), "debug buffer .*none cannot be read"),
        (manager, (dump, tmp_path / "short"), "has 100 bytes"),
        (torch.export.export(*models.small()), (dump,), r"after to_executorch\(\)"),
    ]
    for source, arguments, message in cases:
        doc = fxviz.load(source)
        before = contents(doc)
        with pytest.raises(FxvizError, match=message):
            doc.add_etdump(*arguments)
        assert contents(doc) == before
    with pytest.raises(FxvizError, match=r"after to_executorch\(\)"):
        doc.profile(*inputs)


def test_a_dump_is_checked_against_the_last_run_after_a_profile_that_failed(small):
    manager, inputs, dump, buffer = small
    doc = fxviz.load(manager)
    doc.run(*inputs)
    with pytest.raises(FxvizError, match="inputs"):
        doc.profile(*inputs, *inputs)
    doc.add_etdump(dump, buffer)
    assert doc[0]["executorch_call_delegate"].values["runtime_abs_error"] < 1e-4


def test_a_corrupted_dump_gives_only_our_error(small, tmp_path):
    manager, _, dump, buffer = small
    doc, chance, refused = fxviz.load(manager), random.Random(0), 0
    for _ in range(200):
        data = bytearray(dump.read_bytes())
        for _ in range(4):
            data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "bad").write_bytes(data)
        try:
            doc.add_etdump(tmp_path / "bad", buffer)
        except FxvizError:
            refused += 1
    assert 0 < refused < 200


def test_the_memory_plan_is_the_programs(small):
    manager = small[0]
    graph = fxviz.load(manager).graphs[0]
    plan = manager.executorch_program.execution_plan[0]
    assert graph.summary["Memory plan"].rows[0] == (
        "arena 1",
        f"{plan.non_const_buffer_sizes[1]} B",
    )
    written = plan.values[plan.chains[0].instructions[3].instr_args.args[-1]].val.allocation_info
    (table,) = graph["aten_cumsum_default"].blocks
    assert table.rows[0] == ("place", f"arena 1, offset {written.memory_offset}", "48 B")

    specs = {
        id(s): s
        for n in graph.nodes
        for s in torch.utils._pytree.tree_leaves(n.live.meta.get("spec"))
    }
    planned = [s for s in specs.values() if getattr(s, "mem_offset", None) is not None]
    alive = [
        sum(s.allocated_memory for s in planned if s.lifetime[0] <= t <= s.lifetime[1])
        for t in range(len(graph.nodes))
    ]
    assert sum(graph.overlays["bytes_at_peak"].values.values()) == max(alive)
