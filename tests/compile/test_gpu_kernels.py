"""CUDA graphs, multi-kernels and module-level kernels, in written logs and profiles."""

import hashlib
import json
from types import SimpleNamespace

import pytest
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent

import fxviz

EXP, TANH = "triton_poi_fused_exp_0", "triton_poi_fused_tanh_1"
QUICK, SLOW = "triton_per_fused_tanh_1", "triton_red_fused_tanh_2"
GEMM, REDUCE = "sm90_xmma_gemm_f32f32", "void cublasLt::splitKreduce_kernel<32, 16>(float*)"
TYPE = '"f32[8, 8][8, 1]cuda:0"'


def definition(name, as_function=False):
    op = name.split("_")[3]
    comment = (
        f"# Graph fragment:\n#   %{op} : [n] = call_function[target=torch.ops.aten.{op}.default]\n"
    )
    source = (
        "@triton.jit\ndef _triton_helper_fn_add0(a, b):\n    return a + b\n\n"
        "@triton_heuristics.pointwise(\n    size_hints={'x': 64},\n)\n"
        f"@triton.jit\ndef {name}(in_ptr0, out_ptr0):\n    tmp0 = tl.load(in_ptr0)\n\n"
        f"    if tmp0:\n        tmp1 = libdevice.{op}(tmp0)\n    tl.store(out_ptr0, tmp1)\n"
    )
    wrapped = f"{name} = async_compile.triton('{name}', '''\n{source}''', device_str='cuda')\n"
    return comment + (source if as_function else wrapped)


def compile_of(calls, definitions):
    """`calls` maps the name of each op, in a chain, to the kernel that runs it."""
    graph = ["class G(torch.nn.Module):", f"    def forward(self, x: {TYPE}, w: {TYPE}):"]
    code, node, buffer = [*definitions, "def call(args):", "    x, w = args"], "x", "x"
    for n, (op, kernel) in enumerate(calls.items()):
        target = f"torch.ops.aten.{op.partition('_')[0]}.default"
        graph.append(f"        {op}: {TYPE} = {target}({node}{'' if kernel else ', w'})")
        code.append(f"    buf{n} = empty_strided_cuda((8, 8), (8, 1), torch.float32)")
        library = f"    extern_kernels.mm({buffer}, w, out=buf{n})"
        code.append(f"    {kernel}.run({buffer}, buf{n}, stream=stream0)" if kernel else library)
        node, buffer = op, f"buf{n}"
    return {
        "inductor_post_grad_graph": "\n".join([*graph, f"        return ({node},)"]),
        "inductor_output_code": "\n".join([*code, f"    return ({buffer}, )"]),
    }


def loaded(folder, *compiles):
    with open(folder / "gpu.log", "w") as log:
        for number, records in enumerate(compiles):
            for kind, text in records.items():
                head = {kind: {}, "frame_id": number, "frame_compile_id": 0}
                head["has_payload"] = hashlib.md5(text.encode()).hexdigest()
                body = text.replace("\n", "\n\t")
                log.write(f"V0101 00:00:00.0 1 a.py:1] {json.dumps(head)}\n\t{body}\n")
    return fxviz.load(folder / "gpu.log")


def host_events(compile):
    """Each is a name, a start and a length. The inputs are copied before the one launch."""
    return [
        (f"Torch-Compiled Region: {compile}", 0, 90),
        ("## Call CompiledFxGraph None ##", 5, 80),
        ("aten::_foreach_copy_", 10, 10),
        ("cudaGraphLaunch", 30, 10),
    ]


def as_trace(folder, replays):
    events = []
    for n, (compile, kernels) in enumerate(replays, 1):
        for name, start, length in host_events(compile):
            args = {"correlation": n} if name == "cudaGraphLaunch" else {}
            events.append({"name": name, "ts": 1000 * n + start, "dur": length, "args": args})
        for at, (name, length) in reversed(list(enumerate(kernels))):
            when = {"ts": 10**6 * n + 10**4 * at, "dur": length, "tid": 9}
            events.append({"name": name, "cat": "kernel", "args": {"correlation": n}} | when)
    (folder / "gpu.json").write_text(json.dumps([{"ph": "X"} | each for each in events]))
    return folder / "gpu.json"


def as_live_profile(_, replays):
    """torch's own events. It hangs the kernels on the region, which is outside the run."""
    events = []
    for n, (compile, kernels) in enumerate(replays, 1):
        host = [
            FunctionEvent(100 * n + i, name, 1, 1000 * n + start, 1000 * n + start + length)
            for i, (name, start, length) in enumerate(host_events(compile))
        ]
        events += host
        for at, (name, length) in enumerate(kernels):
            host[0].append_kernel(name, 0, length)
            start = 10**6 * n + 10**4 * at
            events.append(
                FunctionEvent(
                    host[-1].id, name, 9, start, start + length, device_type=DeviceType.CUDA
                )
            )
    return SimpleNamespace(events=lambda: events)


def as_hung_kernels(_, replays):
    """The same, with no event of the GPU's own to tie a kernel to its launch."""
    events = as_live_profile(_, replays).events()
    return SimpleNamespace(events=lambda: [e for e in events if e.device_type == DeviceType.CPU])


def times(graph):
    return graph.overlays["time_ms"].values


@pytest.fixture(params=[as_trace, as_live_profile, as_hung_kernels])
def profile(request, tmp_path):
    return lambda *replays: request.param(tmp_path, replays)


def test_a_library_call_in_a_cuda_graph_has_all_its_kernels(tmp_path, profile):
    calls = {"mm": None, "exp": EXP, "mm_1": None, "tanh": TANH}
    doc = loaded(tmp_path, compile_of(calls, map(definition, (EXP, TANH))))
    kernels = [(GEMM, 1000), (EXP, 125), (GEMM, 2000), (REDUCE, 500), (TANH, 250)]
    doc.add_profile(profile(("0/0", kernels), ("0/0", kernels)))
    assert times(doc[0]) == {"mm": 2, "exp": 0.25, "mm_1": 5, "tanh": 0.5}
    assert {row[1] for row in doc[0].summary["Time by kernel"].rows} == {"2"}
    assert doc.warnings == []


def test_library_calls_in_a_row_are_timed_only_if_each_has_one_kernel(tmp_path, profile):
    doc = loaded(tmp_path, compile_of({"exp": EXP, "mm": None, "mm_1": None}, [definition(EXP)]))
    doc.add_profile(profile(("0/0", [(EXP, 250), (GEMM, 1000), ("Memset", 500), (GEMM, 2000)])))
    assert times(doc[0]) == {"exp": 0.25, "mm": 1, "mm_1": 2.5}
    doc.add_profile(profile(("0/0", [(EXP, 250), (GEMM, 1000), (REDUCE, 500), (GEMM, 2000)])))
    assert times(doc[0]) == {"exp": 0.25} and "CUDA graph" in doc.warnings[0]


def test_a_name_that_recurs_is_timed_for_the_compile_that_replayed_it(tmp_path, profile):
    twice = [compile_of({"exp": EXP}, [definition(EXP)])] * 2
    doc = loaded(tmp_path, *twice)
    doc.add_profile(profile(("1/0", [(EXP, 500)]), ("0/0", [(EXP, 2000)]), ("2/0", [(EXP, 7000)])))
    assert [times(graph) for graph in doc.graphs] == [{"exp": 2}, {"exp": 0.5}]
    with pytest.raises(fxviz.FxvizError, match="another program"):
        doc.add_profile(profile(("0/0", [(EXP, 500), (GEMM, 1000)])))


@pytest.mark.parametrize(
    "choices",
    [
        f"multi_kernel('multi_kernel_0', [\n    {QUICK},\n    {SLOW},\n]",
        f"size_hint_multi_kernel('multi_kernel_0', {{\n    (8,): {QUICK},\n    None: {SLOW},\n}}",
    ],
    ids=["list", "dict"],
)
def test_a_multi_kernel_is_timed_by_the_choice_that_won(tmp_path, profile, choices):
    multi = f"multi_kernel_0 = async_compile.{choices}, arg_index=arg_index)"
    definitions = [*map(definition, (EXP, QUICK, SLOW)), multi]
    doc = loaded(tmp_path, compile_of({"exp": EXP, "tanh": "multi_kernel_0"}, definitions))
    assert doc[0]["tanh"].values["kernel"] == "multi_kernel_0"
    doc.add_profile(profile(*(("0/0", [(EXP, 125), (each, 500)]) for each in (SLOW, QUICK))))
    assert times(doc[0]) == {"exp": 0.25, "tanh": 1}


def test_a_kernel_that_is_a_plain_function_has_its_ops_and_its_code(tmp_path):
    definitions = [definition(name, as_function=True) for name in (EXP, TANH)]
    (graph,) = loaded(
        tmp_path, compile_of({"exp": EXP, "mm": None, "tanh": TANH}, definitions)
    ).graphs
    kernels = [graph[op].kernel for op in ("exp", "mm", "tanh")]
    assert [kernel.name for kernel in kernels] == [EXP, "extern_kernels.mm", TANH]
    assert (kernels[2].kind, kernels[2].lines[0]) == ("Triton", "tmp1 = tanh(tmp0)")
