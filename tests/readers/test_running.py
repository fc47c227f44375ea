"""If it runs, it draws: capture by running, and falling back to it."""

import asyncio
import contextlib
import copy
import gc
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import awkward
import numpy
import pytest
import torch
import transformers
from awkward import KINDS, Net, fingerprint
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.modules import module as modules

import fxviz
from fxviz import FxvizError
from fxviz.fx.nesting import flatten
from fxviz.readers.eager import tracing
from fxviz.readers.eager.storages import Region, may_overlap


def ran(model, *inputs, **kwargs):
    return fxviz.load(model, inputs, example_kwargs=kwargs, capture="run").graphs[0]


def upstream(graph, id):
    found, pending = set(), [id]
    for each in pending:
        fresh = set(graph[each].inputs) - found
        found |= fresh
        pending += fresh
    return found


def noted(graph, title):
    return [node for node in graph.nodes if any(note.title == title for note in node.notes)]


def surroundings():
    hooks = len(modules._global_forward_pre_hooks), len(modules._global_forward_hooks)
    generators = torch.get_rng_state().tolist(), random.getstate(), str(numpy.random.get_state())
    return hooks, generators, torch.is_grad_enabled(), gc.get_freeze_count()


@pytest.fixture(scope="module")
def llama():
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.mark.parametrize("capture", ["auto", "export", "symbolic", "run"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_draws_or_is_refused_and_is_left_as_it_was(kind, capture):
    callee, inputs, model = KINDS[kind]()
    before = fingerprint((model, inputs)), surroundings()
    may_refuse = (FxvizError,) if capture in ("export", "symbolic") else ()
    with contextlib.suppress(*may_refuse):
        doc = fxviz.load(callee, inputs, capture=capture)
        assert any(node.op.startswith("call") for node in doc.graphs[0].nodes)
        assert may_refuse or not noted(doc.graphs[0], "Failed")
    assert (fingerprint((model, inputs)), surroundings()) == before


@pytest.mark.parametrize("capture", ["auto", "run"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_graph_of_a_run_gives_the_models_own_result(kind, capture):
    callee, inputs, model = KINDS[kind]()
    doc = fxviz.load(callee, inputs, capture=capture)
    before = fingerprint(model)
    result = doc.graphs[0].to_fx()(*(tensor.clone() for tensor in flatten(inputs)[0]))
    doc.run(*inputs)
    assert fingerprint(model) == before
    assert not any("run()" in warning for warning in doc.warnings)
    expected = callee(*inputs)
    assert type(result) is type(expected)
    torch.testing.assert_close(flatten(result)[0], flatten(expected)[0])


def test_a_run_has_the_ops_modules_lines_and_weights_that_export_gives():
    model, x = nn.TransformerEncoderLayer(16, 2, batch_first=True).eval(), torch.randn(1, 8, 16)
    graphs = [fxviz.load(model, (x,), capture=how).graphs[0] for how in ("export", "run")]

    def facts(graph):
        work = [n for n in graph.nodes if n.look.label.endswith(("linear", "attention"))]
        return [
            (
                n.id,
                n.target,
                n.module,
                n.module_class,
                str(n.outputs[0]),
                n.values["flops"],
                graph[n.inputs[1]].look,
            )
            for n in work
        ]

    assert facts(graphs[1]) == facts(graphs[0]) and len(facts(graphs[1])) == 5
    weights = {n.target for n in graphs[1].nodes if n.role == "parameter"}
    assert weights == dict(model.named_parameters()).keys()
    frame = ran(*KINDS["branch"]()[:1], torch.ones(3, 4))["gt"].source[-1]
    assert (frame.file, frame.code) == (awkward.__file__, "positive = self.fc(x).sum() > 0")
    change = fxviz.compare(*graphs).changes[0]
    assert change.by_before["linear_2"].after == ("linear_2",)


def test_a_run_holds_no_activations_and_copies_no_weights():
    alive = []

    def body(self, x):
        for _ in range(3):
            x = self.fc(x)
            alive.append(weakref.ref(x.untyped_storage()))
            assert sum(each() is not None for each in alive) == 1
        return x

    model = Net(body)
    graph = ran(model, torch.ones(2, 4))
    assert not noted(graph, "Failed") and [each() for each in alive] == [None] * 3
    assert graph.to_fx().fc.weight.data_ptr() == model.fc.weight.data_ptr()
    assert [graph[id].scope.call for id in ("linear", "linear_1", "linear_2")] == [0, 1, 2]


def test_edges_follow_writes_through_views_and_only_those_that_reach():
    def f(x, y):
        out = torch.zeros(3, 4)
        left, right = out.chunk(2, dim=1)
        left.add_(x.sin())
        untouched = right.exp()
        out[0] = y.cos()
        return out.tanh(), untouched, right.sigmoid()

    inputs = torch.randn(3, 2), torch.randn(4)
    graph = ran(f, *inputs)
    assert {"sin", "cos"} <= upstream(graph, "tanh")
    assert not {"sin", "cos"} & upstream(graph, "exp")
    assert graph[graph["sigmoid"].inputs[0]].inputs == ["getitem_1", "copy_"]
    module = graph.to_fx()
    module.graph.eliminate_dead_code()
    module.recompile()
    others = torch.randn(3, 2), torch.randn(4)
    torch.testing.assert_close(module(*others), f(*others))


_SLICES = st.tuples(
    *[st.builds(slice, st.integers(0, 2), st.integers(3, 5), st.integers(1, 3))] * 3
)


@given(_SLICES, _SLICES, st.permutations([0, 1, 2]), st.integers(0, 2))
def test_views_that_share_an_element_are_never_called_apart(first, second, order, row):
    base = torch.arange(125).view(5, 5, 5)
    a, b = base[first], base.permute(order)[row:][second]
    if set(a.flatten().tolist()) & set(b.flatten().tolist()):
        assert may_overlap(Region.of(a), Region.of(b))


def test_a_dropout_that_does_nothing_is_not_on_its_inputs_other_paths():
    graph = ran(lambda x: nn.functional.dropout(x, training=False).sin() + x, torch.ones(2))
    assert (graph["sin"].inputs, graph["add"].inputs) == (["dropout"], ["sin", "x"])


def test_torchscript_and_deep_copies_are_followed_on_other_inputs():
    inner = torch.jit._trace.trace(nn.Linear(2, 2), torch.ones(2))  # Public before torch 2.16.

    def f(x):
        return copy.deepcopy(inner(x).detach()).sin()

    x = torch.randn(2)
    torch.testing.assert_close(ran(f, torch.ones(2)).to_fx()(x), f(x))


def test_one_tensor_given_twice_is_two_inputs():
    x = torch.ones(2)
    assert ran(lambda a, b: a - b, x, x).to_fx()(x, 3 * x).tolist() == [-2, -2]


@pytest.mark.parametrize(
    "read", [float, bool, torch.Tensor.item, torch.Tensor.tolist, numpy.asarray, torch.Tensor.numpy]
)
def test_a_value_that_python_read_is_marked_and_returns_as_a_constant(read):
    doc = fxviz.load(lambda x: x * torch.tensor(read(x.sum())), (torch.ones(2),), capture="run")
    graph = doc.graphs[0]
    assert [node.id for node in noted(graph, "Read by Python")] == ["sum_1"]
    assert [n.role for n in noted(graph, "From outside torch") if n.role] == ["constant"]
    assert "sum_1" not in upstream(graph, "mul")
    assert len(doc.warnings) == 1 and "path of one run" in doc.warnings[0]


def test_a_run_that_reads_nothing_has_no_warning():
    assert fxviz.load(lambda x: x + torch.tensor(1.0), torch.ones(2), capture="run").warnings == []


@pytest.mark.parametrize(
    ("kind", "code", "node"), [("branch", "if positive:", "gt"), ("experts", "tolist", "getitem")]
)
def test_auto_says_where_export_broke_and_marks_that_node(kind, code, node, capfd):
    model, inputs, _ = KINDS[kind]()
    doc = fxviz.load(model, inputs, dynamic_shapes=(None,))
    warning, ignored = doc.warnings
    assert ignored.startswith("dynamic_shapes was ignored")
    assert "torch.export failed" in warning and "awkward.py:" in warning and code in warning
    assert [each.id for each in noted(doc.graphs[0], "Export stopped here")] == [node]
    assert "def forward" not in capfd.readouterr().err


def test_auto_does_not_export_a_model_that_returns_a_cache(llama, monkeypatch):
    ids = torch.tensor([[3, 4, 5]])
    with pytest.raises(RuntimeError, match="DynamicCache"):
        torch.export.export(llama, (ids,))
    inputs = {"input_ids": ids, "use_cache": False}
    exported = fxviz.load(llama, inputs, dynamic_shapes=dict.fromkeys(inputs))
    assert (exported.graphs[0].kind, exported.warnings) == ("exported_program", [])
    monkeypatch.setattr(torch.export, "export", lambda *a, **k: pytest.fail("It was exported."))
    inputs = transformers.BatchEncoding({"input_ids": ids})
    assert fxviz.load(llama, inputs).warnings == []
    warning, _ = fxviz.load(llama, inputs, dynamic_shapes=dict.fromkeys(inputs)).warnings
    assert "returns a DynamicCache" in warning and "torch.cond" not in warning


def test_a_cache_that_is_passed_in_is_an_input_and_is_left_as_it_was(llama):
    with torch.no_grad():
        cache = llama(torch.tensor([[3, 4, 5]])).past_key_values
    kwargs = {"input_ids": torch.tensor([[6]]), "past_key_values": cache}
    doc = fxviz.load(llama, example_kwargs=kwargs)
    assert cache.get_seq_length() == 3
    assert sum(node.role == "input" for node in doc.graphs[0].nodes) == 5
    result = doc.graphs[0].to_fx()(*flatten(kwargs)[0])
    doc.run(kwargs=dict(reversed(kwargs.items())))
    assert (cache.get_seq_length(), result.past_key_values.get_seq_length()) == (3, 4)
    torch.testing.assert_close(result.logits, llama(**kwargs).logits)


def test_generate_has_a_call_of_the_model_for_each_token(llama):
    ids, options = torch.tensor([[3, 4, 5]]), {"min_new_tokens": 4, "max_new_tokens": 4}
    graph = ran(llama.generate, ids, **options)
    assert [n.scope.call for n in graph if n.module == "lm_head" and n.op != "get_attr"] == [
        0,
        1,
        2,
        3,
    ]
    assert torch.equal(graph.to_fx()(ids), llama.generate(ids, **options))


def test_a_ddp_wrapper_draws_without_talking_to_other_ranks():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.randn(3, 4)

    def look_and_train():
        wrapper = nn.parallel.DistributedDataParallel(model)
        before = fingerprint(model)
        for capture in ("auto", "export", "symbolic", "run"):
            graph = fxviz.load(wrapper, (x,), capture=capture).graphs[0]
            assert {"0", "1"} <= {node.module for node in graph.nodes}
            assert not any("c10d" in node.target for node in graph.nodes)
        assert fingerprint(model) == before
        wrapper(x).sum().backward()
        return weakref.ref(wrapper)

    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        # The wrapper must go before the group. As the group's last owner it would hold the GIL and
        # wait for Gloo's thread, which needs the GIL to free the backward pass's all-reduce.
        wrapper = look_and_train()
        gc.collect()
        assert wrapper() is None
    finally:
        torch.distributed.destroy_process_group()


def test_a_function_of_several_models_names_them_by_its_variables():
    encoder, decoder = nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 2)
    graph = ran(lambda x: nn.Tanh()(decoder(encoder(x))), torch.ones(2))
    assert [n.module for n in graph if n.op == "call_function"] == ["encoder.0", "decoder", "Tanh"]


def test_a_training_step_leaves_weights_gradients_and_optimiser():
    model = nn.Linear(2, 1)
    optimiser = torch.optim.Adam(model.parameters())

    def step(x):
        model(x).sum().backward()
        optimiser.step()

    before = fingerprint(model)
    graph = ran(step, torch.ones(3, 2))
    assert not noted(graph, "Failed") and any("addcdiv" in node.target for node in graph.nodes)
    assert (fingerprint(model), dict(optimiser.state)) == (before, {})


def test_a_pending_backward_pass_survives_a_look():
    model, inputs, _ = KINDS["training"]()
    loss = model.tail[0](model.fc(inputs[0])).square().sum()
    ran(model, *inputs)
    loss.backward()
    assert model.fc.weight.grad is not None


def test_modules_that_other_threads_call_are_not_recorded():
    other = nn.Sequential(nn.Tanh())

    def body(self, x):
        thread = threading.Thread(target=other, args=(x,))
        thread.start()
        thread.join()
        return x.sin()

    assert [(n.id, n.module) for n in ran(Net(body), torch.ones(2))][1] == ("sin", "")


def test_a_model_that_raises_is_drawn_up_to_the_failing_op():
    def body(self, x):
        with contextlib.suppress(RuntimeError):
            x.view(5)
        return self.fc(x.relu()[:, : int(x.sum())])

    doc = fxviz.load(Net(body), (torch.ones(1, 3),))
    (failed,) = noted(doc.graphs[0], "Failed")
    assert (failed.target, failed.module) == ("aten.linear.default", "fc")
    assert "cannot be multiplied" in failed.notes[0].text and "f32[1, 3]" in failed.notes[0].text
    assert "view" not in doc.graphs[0] and "relu" in doc.graphs[0]
    assert len(doc.warnings) == 1 and "raised RuntimeError" in doc.warnings[0]


def test_an_error_of_the_models_own_python_is_a_node_in_its_module():
    class Picky(nn.Module):
        def forward(self, x):
            raise ValueError(f"expected 3 channels, got {x.shape[1]}")

    graph = ran(nn.Sequential(nn.ReLU(), Picky()), torch.ones(1, 2))
    (failed,) = noted(graph, "Failed")
    assert (failed.module, failed.inputs) == ("1", ["relu"])
    assert "expected 3 channels, got 2" in failed.notes[0].text
    assert failed.source[-1].code.startswith("raise ValueError")


def test_a_run_past_the_node_limit_stops(monkeypatch):
    def endless(self, x):
        while True:
            with contextlib.suppress(Exception):
                x = x + self.total.add_(1)

    monkeypatch.setenv("FXVIZ_MAX_NODES", "50")
    model = Net(endless, buffers=["total"])
    with pytest.raises(FxvizError, match=r"stopped.*50 nodes.*FXVIZ_MAX_NODES"):
        ran(model, torch.ones(4))
    assert model.total.tolist() == [0] * 4


@pytest.mark.parametrize("capture", ["auto", "export", "symbolic", "run"])
@pytest.mark.parametrize(
    ("inputs", "kwargs", "named"),
    [(2, {}, "2 positional"), (1, {"mask": 1}, "'mask'"), (0, {}, "'x'")],
)
def test_inputs_that_do_not_fit_are_named(capture, inputs, kwargs, named):
    model = KINDS["branch"]()[0] if capture == "run" else Net(lambda self, x: self.fc(x))
    with pytest.raises(FxvizError, match=rf"Net.forward\(x\).*{named}"):
        fxviz.load(model, (torch.ones(4),) * inputs, example_kwargs=kwargs, capture=capture)


def test_bad_and_idle_options_are_named(tmp_path):
    model, x = nn.Linear(2, 2), torch.ones(2)
    with pytest.raises(FxvizError, match=r"capture='runn'.*Did you mean 'run'"):
        fxviz.load(model, (x,), capture="runn")
    with pytest.raises(FxvizError, match=r"example_kwargs=\{'input_ids'"):
        fxviz.show(model, input_ids=x)
    with pytest.raises(FxvizError, match=r'if positive:.*capture="run"'):
        fxviz.load(*KINDS["branch"]()[:2], capture="export")

    def ignored(doc):
        return [warning.split()[0] for warning in doc.warnings if "was ignored" in warning]

    doc = fxviz.load(model, (x,), capture="run", dynamic_shapes=({},), dt=1e-3)
    assert ignored(doc) == ["dynamic_shapes", "dt"]
    fxviz.load(model, (x,)).save(path := tmp_path / "a.fxviz")
    assert ignored(fxviz.load(path, (x,), capture="run")) == ["example_inputs", "capture"]
    assert ignored(fxviz.compare(path, model, example_inputs=(x,), capture="run")) == []


def test_a_long_message_ends_with_a_whole_word():
    def wordy(x):
        raise ValueError("unmistakable " * 100)

    (warning,) = fxviz.load(wordy, (torch.ones(1),)).warnings
    assert set(warning.partition("ValueError: ")[2].partition(" …")[0].split()) == {"unmistakable"}


def test_a_long_export_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(tracing, "_PROGRESS_AFTER_SECONDS", 0.05)
    fxviz.load(Net(lambda self, x: time.sleep(0.3) or x.sin()), (torch.ones(1),), capture="export")
    assert 'exporting Net, 0 s. capture="run"' in capsys.readouterr().err


def yields(x):
    yield x.sin()


async def awaits(x):
    return x.sin()


async def streams(x):
    yield x.sin()


class Streaming(nn.Module):
    def forward(self, x):
        return {"first": x.cos(), "rest": (each.sin() for each in x)}


@pytest.mark.parametrize("capture", ["auto", "run", "symbolic"])
@pytest.mark.parametrize(
    "model", [yields, awaits, streams, Streaming(), lambda x: map(torch.sin, [x])]
)
@pytest.mark.filterwarnings("ignore:coroutine 'awaits' was never awaited")
def test_a_lazy_result_is_refused_since_its_ops_have_not_run(model, capture):
    with pytest.raises(FxvizError, match="symbolic_trace" if capture == "symbolic" else "lazy"):
        fxviz.load(model, (torch.ones(2),), capture=capture)


def test_the_ways_out_for_a_lazy_result_draw_its_ops():
    for used_up in (lambda x: list(yields(x)), lambda x: asyncio.run(awaits(x))):
        # Playwright may have left its event loop running in this thread.
        with ThreadPoolExecutor() as pool:
            assert pool.submit(ran, used_up, torch.ones(2)).result().search("op:sin")
