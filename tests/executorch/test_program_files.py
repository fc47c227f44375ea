"""One small program in each file that can hold it: its methods, its times and the gate."""

import copy
import functools
import json
import statistics
import zipfile

import networks
import pytest
import torch
from torch.export import export

import fxviz
from fxviz import FxvizError
from fxviz.cli import main

pytestmark = pytest.mark.slow
X = torch.linspace(0.1, 1, 16).reshape(4, 4)


class Layers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.second(self.first(x).cumsum(0))


class Choice(torch.nn.Module):
    def forward(self, x):
        branches = lambda t: t.erf().erf().tan(), lambda t: t.erf().atan()
        return torch.cond(x.sum() > 0, *branches, (x.erf(),)).erf()


class Calls(torch.nn.Module):
    def __init__(self, *names):
        super().__init__()
        self.names = names

    def forward(self, x):
        return functools.reduce(lambda t, name: getattr(t, name)(), self.names, x)


def plain(programs, **options):
    from executorch.exir import to_edge

    return to_edge(programs, generate_etrecord=True, **options).to_executorch()


def written(manager, folder, stem):
    (folder / f"{stem}.pte").write_bytes(manager.buffer)
    manager.get_etrecord().save(folder / f"{stem}.etrecord")
    return {"live": manager, **{kind: folder / f"{stem}.{kind}" for kind in ("pte", "etrecord")}}


def dumped(manager, path, *calls):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(manager.buffer, enable_etdump=True, debug_buffer_size=0)
    for name, x in calls:
        program.load_method(name).execute([x])
    program.write_etdump_result_to_file(str(path), str(path.with_suffix(".bin")))
    return path


def measured(dump):
    """Each kernel's milliseconds, in the order in which they ran, by ExecuTorch's own parser."""
    from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

    runs = deserialize_from_etdump_flatcc(dump.read_bytes()).run_data
    events = [[e.profile_event for e in run.events if e.profile_event] for run in runs]
    calls = [[e for e in run if e.name == "OPERATOR_CALL"] for run in events]
    return [[(e.end_time - e.start_time) / 1e6 for e in run] for run in calls if run]


def times(graph):
    return [node.values["time_ms"] for node in graph.walk() if "time_ms" in node.values]


def last_stage(doc, method):
    return [graph for graph in doc.graphs if graph.path == (method,)][-1]


def diff(capsys, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["fxviz", "diff", *map(str, arguments), "--json"])
        try:
            status = main() or 0
        except SystemExit as stop:
            status = stop.code or 0
    return status, json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def folder(lower, tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def methods(folder):
    """Three methods with no delegate, of which `forward` has two kernels for each debug handle."""
    modules = {"zeta": Calls("neg"), "forward": Layers(), "alpha": Calls("neg", "erf", "tan")}
    manager = plain({name: export(module, (X,)) for name, module in modules.items()})
    dump = dumped(manager, folder / "methods.etdp", *((name, X) for name in modules))
    return (
        written(manager, folder, "methods"),
        dump,
        dict(zip(modules, measured(dump), strict=True)),
    )


@pytest.fixture(scope="module")
def files(folder, methods):
    """`Layers` with two partitions in each format, and then files that hold no lowering."""
    from executorch import exir
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program import config, serialize
    from lowering import to_edge
    from torch.export.pt2_archive._package import package_pt2

    program = export(Layers(), (X,))
    with fxviz.record(program) as rec:
        rec.step("lowered", edge := to_edge(program))
    rec.document.save(folder / "a.fxviz")
    exir.save(edge.exported_program(), folder / "edge.pt2")
    manager = copy.deepcopy(edge).to_executorch()
    manager.get_etrecord().add_extra_export_modules({"reference": program})
    written(manager, folder, "a")
    suite = config.MethodTestSuite("forward", [config.MethodTestCase([X], [X])])
    bundle = serialize.serialize_from_bundled_program_to_flatbuffer(
        BundledProgram(manager, [suite])
    )
    (folder / "a.bpte").write_bytes(bundle)
    packed = {"phone.pte": manager.buffer}
    package_pt2(str(folder / "both.pt2"), exported_programs=program, executorch_files=packed)
    package_pt2(str(folder / "only.pt2"), extra_files={"note": ""}, executorch_files=packed)
    torch.export.save(program, folder / "a.pt2")
    networks.saved(folder, networks.nested())
    text = program.graph_module.print_readable(print_output=False)
    (folder / "a.txt").write_text(text)
    entry = {"dynamo_output_graph": {}, "frame_id": 0, "frame_compile_id": 0, "has_payload": "0"}
    payload = "".join(f"\t{line}\n" for line in text.split("\n"))
    (folder / "a.log").write_text(
        f"V1206 15:18:15.925000 15 x.py:1] {json.dumps(entry)}\n{payload}"
    )
    return folder


LOWERED = ["a.fxviz", "a.pte", "a.bpte", "a.etrecord", "edge.pt2", "both.pt2", "only.pt2"]
OTHERS = ["methods.pte", "methods.etrecord", "a.pt2", "model.nir", "a.log", "a.txt"]


@pytest.mark.parametrize("name", LOWERED + OTHERS)
def test_a_file_does_not_differ_from_itself(name, files, capsys):
    doc = fxviz.compare({"old": files / name, "new": files / name})
    across = [c for c in doc.changes if c.before.name[:3] != c.after.name[:3]]
    assert {kind for change in across for kind in change.counts()} == {"kept"}
    status, found = diff(capsys, files / name, files / name, "--fail-on", "changes")
    assert (status, found["changes"]) == (0, [])


@pytest.mark.parametrize("name", LOWERED)
def test_each_format_gives_the_same_lowering(name, files):
    doc = fxviz.load(files / name)
    report = doc.delegation()
    assert (report.partitions, report.total, doc.warnings) == (2, (2, 1, 0, 0), [])
    assert [fix.ops for fix in report.fixes] == [("cumsum",)]
    # With one op in each partition, ExecuTorch's own files are the same in `per_op_mode`.
    assert report.fixes[0].partitions_saved == (1 if name == "a.fxviz" else None)


def test_a_saved_edge_program_equals_the_live_one(files):
    doc = fxviz.compare(fxviz.load(files / "a.fxviz"), files / "edge.pt2")
    assert set(doc.changes[-1].counts()) == {"kept"}


def test_the_other_graphs_of_a_file_open_too(files):
    names = [[g.name for g in fxviz.load(files / n).graphs] for n in ("a.etrecord", "both.pt2")]
    assert names[0] == ["exported", "lowered", "reference: forward"]
    assert names[1] == ["forward", "phone.pte: forward"]


def test_a_program_that_cannot_be_taken_out_is_named(files, tmp_path):
    (tmp_path / "cut").write_bytes((files / "a.bpte").read_bytes()[:600])
    with pytest.raises(FxvizError, match="cut is a bundled program that was cut short"):
        fxviz.load(tmp_path / "cut")
    with (
        zipfile.ZipFile(files / "both.pt2") as old,
        zipfile.ZipFile(tmp_path / "zipped", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    (warning,) = fxviz.load(tmp_path / "zipped").warnings
    assert "phone.pte" in warning and "Unzip" in warning


def test_compiled_code_is_named_as_such(tmp_path):
    from torch.export.pt2_archive.constants import AOTINDUCTOR_DIR

    with zipfile.ZipFile(tmp_path / "a.pt2", "w") as archive:
        archive.writestr(f"a/{AOTINDUCTOR_DIR}model/a.so", "")
    with pytest.raises(FxvizError, match="is an AOTInductor package"):
        fxviz.load(tmp_path / "a.pt2")


def test_nameless_constants_are_matched_when_another_op_changes(files, tmp_path):
    changed = (files / "a.pte").read_bytes().replace(b"aten::cumsum", b"aten::cummax")
    (tmp_path / "b.pte").write_bytes(changed)
    (change,) = fxviz.compare(files / "a.pte", tmp_path / "b.pte").changes
    moved = [id for link in change.links if link.kind != "kept" for id in link.before]
    assert moved == ["cumsum"]


@pytest.mark.parametrize("kind", ["pte", "etrecord"])
def test_the_gate_sees_that_nothing_is_delegated_any_more(kind, files, capsys):
    single = written(plain(export(Layers(), (X,))), files, "plain")[kind]
    status, found = diff(capsys, files / "a.pte", single, "--fail-on", "fallbacks")
    assert status == 3
    assert {each["op"] for each in found["methods"][0]["new_fallbacks"]} == {
        "addmm",
        "permute_copy",
    }


def test_a_pte_has_the_live_programs_arenas(methods, capsys):
    sources = methods[0]
    status, found = diff(capsys, sources["pte"], sources["pte"], "--fail-on", "memory")
    plans = sources["live"].executorch_program.execution_plan
    assert status == 0
    assert {each["name"]: each["new"]["planned_bytes"] for each in found["methods"]} == {
        plan.name: sum(plan.non_const_buffer_sizes) for plan in plans
    }


@pytest.mark.parametrize("kind", ["live", "pte", "etrecord"])
def test_each_kernel_of_each_method_gets_its_own_time(kind, methods):
    sources, dump, expected = methods
    doc = fxviz.load(sources[kind])
    assert list(dict.fromkeys(g.path[0] for g in doc.graphs)) == ["forward", "alpha", "zeta"]
    doc.add_etdump(dump, graph=last_stage(doc, "zeta"))
    assert times(last_stage(doc, "zeta")) == pytest.approx(expected["zeta"])
    assert not times(last_stage(doc, "alpha"))
    doc.add_etdump(dump)
    for method, own in expected.items():
        assert times(last_stage(doc, method)) == pytest.approx(own)
    assert not doc.warnings


def test_a_record_refuses_or_doubts_another_models_dump(methods, folder):
    sources = methods[0]
    dump = dumped(sources["live"], folder / "alpha.etdp", ("alpha", X))
    doc = fxviz.load(sources["etrecord"])
    with pytest.raises(FxvizError, match="no run of 'lowered: zeta', only of 'lowered: alpha'"):
        doc.add_etdump(dump, graph="lowered: zeta")

    others = {"far": Calls("neg", "sin", "cos"), "near": Calls("neg", "erf", "cos")}
    far, near = (fxviz.load(plain(export(m, (X,))).get_etrecord()) for m in others.values())
    with pytest.raises(FxvizError, match=r"instruction 1 is erf\.out, and the record has sin"):
        far.add_etdump(dump)
    near.add_etdump(dump)
    assert "may not be of this program" in near.warnings[0]
    assert "time_ms" not in near.graphs[-1]["aten_cos_default"].values


@pytest.fixture(scope="module")
def choice(folder):
    manager = plain(export(Choice(), (X,)))
    dump = dumped(manager, folder / "choice.etdp", ("forward", X), ("forward", -X))
    return written(manager, folder, "choice"), dump, measured(dump)


@pytest.mark.parametrize("kind", ["live", "pte", "etrecord"])
def test_kernels_in_both_branches_get_their_times(kind, choice):
    sources, dump, (true, false) = choice
    doc = fxviz.load(sources[kind])
    doc.add_etdump(dump)
    shared = [statistics.median(pair) for pair in zip(true[:3], false[:3], strict=True)]
    last = statistics.median([true[-1], false[-1]])
    assert times(doc.graphs[-1]) == pytest.approx([*shared, *true[3:-1], *false[3:-1], last])
    assert not doc.warnings
