"""Sizes of programs, against the files on disk, the models' own weights and second lowerings."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import torch
from lowering import lowered
from torch import nn
from torch.export import export

import fxviz
from fxviz.cli import main
from fxviz.executorch.program import Program

pytestmark = pytest.mark.slow
TOKENS = torch.tensor([[3, 1, 4]])


class Decoder(nn.Module):
    def __init__(self, words=500):
        super().__init__()
        self.embed, self.head = nn.Embedding(words, 32), nn.Linear(32, words, bias=False)
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.second(self.first(self.embed(tokens))))


class Cached(nn.Module):
    """It has a KV cache, and a row that folding expands."""

    def __init__(self):
        super().__init__()
        self.row = nn.Parameter(torch.randn(64))
        self.register_buffer("k_cache", torch.zeros(1, 2, 64, 64))
        self.register_buffer("v_cache", torch.zeros(1, 2, 64, 64))

    def forward(self, x):
        self.k_cache.add_(x)
        self.v_cache.sub_(x)
        return x * self.row.repeat(256, 1)


def portable(programs, constant_methods=None, **options):
    from executorch.exir import ExecutorchBackendConfig, to_edge

    edge = to_edge(programs, constant_methods=constant_methods)
    return edge.to_executorch(ExecutorchBackendConfig(**options))


def written(manager, folder):
    folder.mkdir(exist_ok=True)
    manager.save(str(folder / "model.pte"))
    manager.write_tensor_data_to_file(folder)
    return folder / "model.pte"


def by_kind(size):
    return sum((Counter({part.kind: part.bytes}) for part in size.parts), Counter())


def of_size(doc):
    return [each for each in doc.findings if each.kind in ("size", "memory")]


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["fxviz", *map(str, arguments)])
    with pytest.raises(SystemExit) as raised:
        main()
    return raised.value.code or 0


@pytest.fixture(scope="module")
def programs(lower, tmp_path_factory):
    """Each live program with its file."""
    folder, decoder = tmp_path_factory.mktemp("size"), export(Decoder(), (TOKENS,))
    methods = {"forward": decoder, "again": decoder}
    constants = {"layers": 7, "name": "a secret", "table": torch.full((2,), 0.8125)}
    made = {
        "xnnpack": lower(decoder).to_executorch(),
        "portable": portable(decoder),
        "methods": portable(methods, constants),
        "external": portable(decoder, external_constants=True, emit_stacktrace=True),
    }
    return {name: (each, written(each, folder / name)) for name, each in made.items()}


@pytest.mark.parametrize("case", ["xnnpack", "portable", "methods", "external"])
def test_parts_add_up_to_the_files_and_weights_to_the_models(case, programs, tmp_path):
    manager, path = programs[case]
    weights = sum(each.nbytes for each in Decoder().parameters())
    extra = {"xnnpack": 500 * 32 * 4, "methods": 8}.get(case, 0)
    fxviz.load(manager).save(tmp_path / "saved.fxviz")
    for source in (manager, path, tmp_path / "saved.fxviz"):
        size = fxviz.load(source).size()
        kinds = by_kind(size)
        assert kinds.total() == size.file_bytes
        assert size.file_bytes == sum(each.stat().st_size for each in path.parent.iterdir())
        assert kinds["weight"] == weights + extra
        assert kinds["padding"] < 128 * len(size.parts)
        assert bool(kinds["debug"]) == (case == "external")
        modules = {part.module for part in size.parts if part.kind == "weight"}
        assert modules == {None} if source is path and case != "external" else "first" in modules


@pytest.mark.parametrize("case", ["vulkan", "quantised", "llama"])
def test_each_weight_in_a_delegate_gets_its_module_and_a_sound_model_no_alarm(case, lower):
    manager = lowered(case).emitted
    doc = fxviz.load(manager)
    size = doc.size()
    assert by_kind(size).total() == len(manager.buffer)
    weights = [part for part in size.parts if part.kind == "weight" and part.backend]
    stored = {len(each) for each in manager._named_data.buffers}
    assert {part.bytes for part in weights} == stored
    assert all(part.module for part in weights if len(part.value.shape if part.value else "") > 1)
    assert [each.title for each in of_size(doc) if each.severity != "info"] == []


def test_weights_of_one_shape_in_a_delegate_are_told_apart(programs):
    doc = fxviz.load(programs["xnnpack"][0])
    parts = {part.name: (part.module, part.bytes) for part in doc.size().parts if part.module}
    named = Decoder().named_parameters(remove_duplicate=False)
    assert parts == {name: (name.partition(".")[0], weight.nbytes) for name, weight in named}


def test_a_weight_stored_twice_leads_and_its_advice_saves_its_bytes(programs):
    sizes = [programs[case][1].stat().st_size for case in ("xnnpack", "portable")]
    for source in programs["xnnpack"]:
        first = fxviz.load(source).findings[0]
        assert (first.kind, first.severity, len(first.nodes)) == ("size", "warning", 2)
        assert "stored twice, which wastes 64,000 B" in first.title
    assert sizes[0] - sizes[1] == pytest.approx(64_000, rel=0.03)
    assert not any(of_size(fxviz.load(source)) for source in programs["portable"])


def test_a_weight_stored_twice_comes_before_a_costly_fallback(lower):
    decoder = Decoder()
    fallback = nn.Conv3d(1, 1, (3, 3, 31), padding=(1, 1, 15))
    decoder.first = nn.Sequential(nn.Unflatten(0, (1, 1, 1)), fallback, nn.Flatten(0, 2))
    findings = fxviz.load(lower(export(decoder, (TOKENS,))).to_executorch()).findings
    assert [each.kind for each in findings if each.severity == "warning"] == ["size", "fallback"]


def test_weights_that_differ_in_one_element_are_not_copies(programs, tmp_path):
    manager, path = programs["xnnpack"]
    data = bytearray(path.read_bytes())
    data[data.index(max(manager._named_data.buffers, key=len)) + 5000] ^= 1
    (tmp_path / "a.pte").write_bytes(data)
    assert of_size(fxviz.load(tmp_path / "a.pte")) == []


def test_a_folded_constant_and_the_kv_cache_are_found(lower, tmp_path):
    from executorch.exir import to_edge
    from executorch.exir.passes.constant_prop_pass import constant_prop_pass

    edge = to_edge(export(Cached(), (torch.ones(64),)))
    constant_prop_pass(edge.exported_program())
    manager = edge.to_executorch()
    arena = sum(manager.executorch_program.execution_plan[0].non_const_buffer_sizes)
    for source, severity in ((manager, "warning"), (written(manager, tmp_path), "info")):
        doc = fxviz.load(source)
        constant, cache = of_size(doc)
        assert constant.severity == severity and f"{256 * 64 * 4:,} B" in constant.title
        assert f"{2 * Cached().k_cache.nbytes:,} B" in cache.title and f"{arena:,}" in cache.title
        assert len(cache.nodes) == 2 and "KV cache" in doc.headlines()[-1]
        assert f"include {2 * Cached().k_cache.nbytes:,} B of buffers" in str(doc[0].modules())


def test_a_float_embedding_in_a_quantised_model_is_found_and_scales_count(lower, tmp_path):
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_

    model = nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 48, bias=False))
    quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    manager = lower(export(model, (TOKENS,))).to_executorch()
    named = {part.name: part.module for part in fxviz.load(manager).size().parts if part.module}
    assert named == {"0.weight": "0", "1.weight": "1", "scales of 1.weight": "1"}
    doc = fxviz.load(written(manager, tmp_path))
    (finding,) = of_size(doc)
    assert "left in float" in finding.title and f"{model[0].weight.nbytes:,} B" in finding.title
    (packed,) = (n for n in doc[0].walk() if n.outputs and n.outputs[0].shape == (48, 64))
    # Half a byte for each element, and a bfloat16 for each group.
    assert packed.values["bytes"] == 48 * 64 // 2 + 48 * 2 * 2


def test_a_constant_method_shows_its_value_but_no_tensor_and_no_shared_string(programs, tmp_path):
    doc = fxviz.load(programs["methods"][1])
    assert doc.size().constants == {"layers": "7", "name": "'a secret'", "table": "f32[2]"}
    doc.save(tmp_path / "shared.fxviz", source=False)
    shared = fxviz.load(tmp_path / "shared.fxviz")
    assert shared.size().constants["layers"] == "7"
    assert shared["layers"]["output"].look.label == "returns 7"
    assert "secret" not in str([shared.size(), shared[0].summary, shared["name"]["output"].look])
    assert shared.size().file_bytes == doc.size().file_bytes


def test_a_missing_damaged_or_foreign_ptd_is_named(programs, tmp_path):
    (weights,) = programs["external"][1].parent.glob("*.ptd")
    path = shutil.copy(programs["external"][1], tmp_path)
    assert "not beside it" in fxviz.load(path).size().note
    renamed = weights.read_bytes().replace(b"first.weight", b"other.weight")
    (tmp_path / weights.name).write_bytes(renamed)
    with pytest.raises(fxviz.FxvizError, match=r"another program .* lacks first\.weight"):
        fxviz.load(path).size()
    other = portable(export(Decoder(words=9), (TOKENS,)), external_constants=True)
    other.write_tensor_data_to_file(tmp_path)
    with pytest.raises(fxviz.FxvizError, match=r"another program .* 1,152 B in place of 64,000"):
        fxviz.load(path).size()
    (tmp_path / weights.name).write_bytes(weights.read_bytes()[:-9])
    for attempt in (fxviz.load(path).size, lambda: fxviz.load(tmp_path / weights.name)):
        with pytest.raises(fxviz.FxvizError, match=r"\.ptd is .* cut short .* 9 bytes too soon"):
            attempt()


def test_a_program_is_measured_and_run_with_the_ptd_that_fits_it(programs, tmp_path):
    manager, original = programs["external"]
    data = next(original.parent.glob("*.ptd")).read_bytes()
    path = shutil.copy(original, tmp_path / "MODEL.PTE")
    (tmp_path / "RIGHT.PTD").write_bytes(data)
    (tmp_path / "EMPTY.ptd").touch()
    (tmp_path / "OTHER.ptd").write_bytes(data.replace(b"first.weight", b"other.weight"))
    (link := tmp_path / "links" / "latest.pte").parent.mkdir()
    link.symlink_to(path)
    for source in (path, link):
        doc = fxviz.load(source)
        assert {part.file for part in doc.size().parts} == {source.name, "RIGHT.PTD"}
        assert Program(doc[0]).binary == (manager.buffer, data)


def test_a_program_is_not_run_on_a_guess_between_two_ptd_that_fit(programs, tmp_path):
    tuned = Decoder()
    nn.init.ones_(tuned.second.bias)
    manager = portable(export(tuned, (TOKENS,)), external_constants=True)
    path = written(manager, tmp_path)
    weights = next(tmp_path.glob("*.ptd")).rename(tmp_path / "tuned.ptd")
    shutil.copy(weights, tmp_path / "backup.ptd")
    assert fxviz.check(tuned, path, (TOKENS,)).ok

    shutil.copy(next(programs["external"][1].parent.glob("*.ptd")), tmp_path / "base.ptd")
    with pytest.raises(fxviz.FxvizError, match=r"backup\.ptd and base\.ptd both fit model\.pte"):
        fxviz.check(tuned, path, (TOKENS,))
    assert fxviz.load(path).size().file_bytes == path.stat().st_size + weights.stat().st_size
    assert fxviz.check(tuned, [path, weights], (TOKENS,)).ok
    weights.rename(tmp_path / "model.ptd")
    assert fxviz.check(tuned, path, (TOKENS,)).ok


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        (b"<html>Not found</html>" * 9, "is not a file of ExecuTorch's weights"),
        (b"\0\0\0\0FT01", "32 bytes too soon"),
    ],
)
def test_a_ptd_that_holds_no_weights_says_what_it_is(data, cause, programs, tmp_path):
    (tmp_path / "model.ptd").write_bytes(data)
    with pytest.raises(fxviz.FxvizError, match=rf"model\.ptd .*{cause}"):
        fxviz.load(shutil.copy(programs["external"][1], tmp_path)).size()


def test_a_stage_has_the_size_of_its_own_program_or_none(programs):
    manager, path = programs["methods"]
    later = export(Decoder(), (TOKENS,))
    for source in (manager, path):
        doc = fxviz.compare({"first": source, "other": programs["xnnpack"][1], "later": later})
        *own, other, last = doc.graphs
        assert {doc.size(each).file_bytes for each in own} == {path.stat().st_size}
        assert doc.size(other).file_bytes == programs["xnnpack"][1].stat().st_size
        with pytest.raises(fxviz.FxvizError, match="'later' has no file"):
            doc.size(last)


def test_the_summarys_json_has_the_size(programs, monkeypatch, capsys):
    path = programs["methods"][1]
    assert command(monkeypatch, "summary", path, "--json") == 0
    size = json.loads(capsys.readouterr().out)["size"]
    assert size["file_bytes"] == sum(part["bytes"] for part in size["parts"]) == path.stat().st_size
    assert size["constants"]["layers"] == "7"


def test_a_ptd_a_ptn_and_a_pt2_open_with_their_weights_by_name(programs, tmp_path):
    from executorch.exir.native import to_native

    model = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6))
    program = export(model, (torch.ones(2, 4),))
    to_native(program).save(str(tmp_path / "a.ptn"))
    torch.export.save(program, tmp_path / "a.pt2")
    for path in (tmp_path / "a.ptn", tmp_path / "a.pt2"):
        doc = fxviz.load(path)
        sizes = {part.name: part.bytes for part in doc.size().parts if part.kind == "weight"}
        assert sizes == {name: weight.nbytes for name, weight in model.named_parameters()}
        assert doc.size().file_bytes == path.stat().st_size and not doc.warnings
        assert sum(node.values.get("flops", 0) for node in doc[0]) == 2 * 2 * 4 * 6
    (path,) = programs["external"][1].parent.glob("*.ptd")
    doc = fxviz.load(path)
    assert doc[0]["first.weight"].outputs[0].shape == (32, 32)
    assert doc.size().file_bytes == path.stat().st_size


def test_the_gate_says_what_grew(programs, monkeypatch, capsys, tmp_path):
    small, large = (programs[case][1] for case in ("portable", "xnnpack"))
    options = ("--fail-on", "size", "-o", tmp_path / "diff.fxviz")
    assert command(monkeypatch, "diff", small, large, *options) == 3
    assert "grew: f32[500, 32], 64,000 B -> 128,000 B" in capsys.readouterr().out
    assert command(monkeypatch, "diff", large, small, *options, "--json") == 0
    assert json.loads(capsys.readouterr().out)["size"]["new"] == small.stat().st_size
    (padded := tmp_path / "padded.pte").write_bytes(small.read_bytes() + bytes(16))
    assert command(monkeypatch, "diff", small, small, *options) == 0
    assert command(monkeypatch, "diff", small, padded, *options) == 3
    assert "no change to any op" in capsys.readouterr().out
    alone = shutil.copy(programs["external"][1], tmp_path)
    assert "not beside it" in command(monkeypatch, "diff", small, alone, *options)


def test_files_open_without_torch_executorch_or_flatc(programs, tmp_path):
    from executorch.runtime import Runtime

    manager = lowered("small").emitted
    manager.get_etrecord().save(record := tmp_path / "a.etrecord")
    program = Runtime.get().load_program(manager.buffer, enable_etdump=True, debug_buffer_size=0)
    program.load_method("forward").execute([torch.ones(3, 4)])
    program.write_etdump_result_to_file(dump := str(tmp_path / "a.etdp"), str(tmp_path / "a.bin"))
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "executorch", "numpy", "networkx", "anywidget"]))
        import fxviz
        dump, *paths = sys.argv[1:]
        for index, path in enumerate(paths):
            doc = fxviz.load(path)
            if index < 2:
                doc.add_etdump(dump)
            doc.save(dump + ".html")
            assert not doc.warnings, doc.warnings
    """
    paths = [written(manager, tmp_path), record, *programs["external"][1].parent.iterdir()]
    done = subprocess.run([sys.executable, "-c", script, dump, *paths], env={}, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
