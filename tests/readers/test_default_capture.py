"""The default capture draws one call, as export would name it, without its costly arithmetic."""

import contextlib
import copy
import functools

import models
import pytest
import torch
import transformers
from awkward import Net, fingerprint
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import fxviz
from fxviz.readers.eager import skipping

X = torch.linspace(-1, 1, 8).view(2, 4)
# Ops that export adds, and that no call runs.
EXPORTS_OWN = ("_assert_tensor_metadata", "detach_")


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.self_attn, self.Tied = nn.Linear(4, 4), nn.Linear(4, 4)
        self.Tied.weight = self.self_attn.weight
        self.Table, self.unlisted = torch.ones(4), [nn.Tanh()]

    def forward(self, input, extra, *rest, Mask=None):
        y = self.unlisted[0](self.Tied(self.self_attn(input))) + self.Table
        return {"y": y + extra["k"] + extra["pair"][1] + rest[0] + Mask}


def assigns(self, x):
    self.total += x.sum(0)
    self.scale = self.scale + 1
    return x * self.scale + self.total + torch.tensor([1.0, 2, 3, 4])


def spells(self, x):
    y = (1 - x.float()).type_as(x).double().max(1)[0][:, None] @ self.fc.weight.T[:1].double()
    return y * ((x > 0) & (x < 1)) + x.sum() * torch.tensor(2.0)


def branches(self, x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), self.fc, (x,))


def autocasts(self, x):
    with torch.autocast("cpu"):
        return self.fc(x).float()


def frozen(self, x):
    with torch.no_grad():
        gain = self.fc(x).sin()
    return self.fc(x) * gain


def shares(self, x):
    for layer in self.layers:
        x = layer(x)
    return self.named["last-one"](self.head(self.blocks(x)))


def shared():
    layer, activation = nn.Linear(4, 4), nn.Sequential(nn.Tanh())
    blocks = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), activation) for _ in range(2)))
    named = nn.ModuleDict({"last-one": nn.Linear(4, 4)})
    return Net(shares, layers=nn.ModuleList([layer] * 2), head=layer, blocks=blocks, named=named)


class Settings(nn.Module):
    def forward(self, scale, x, mask=None, *, how="sum"):
        return getattr(x * scale, how)()


def needs_gradients(self, x):
    y = self.fc(x)
    return y * 2 if y.requires_grad else y + y


def convolution():
    layers = nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers), (torch.randn(2, 1, 4, 4),), {}


EXPORTABLE = {
    "convolution": convolution,
    "attention": lambda: (nn.TransformerEncoderLayer(4, 2, 8).eval(), (X,), {}),
    "keywords": lambda: (
        Keywords(),
        (X, {"k": X + 1, "pair": [X + 2, X + 3]}, X + 4),
        {"Mask": X + 5},
    ),
    "assigns": lambda: (Net(assigns, buffers=["total", "scale"]), (X,), {}),
    "spells": lambda: (nn.Sequential(Net(spells)), (X,), {}),
    "shared": lambda: (shared(), (X,), {}),
    "settings": lambda: (Settings(), (2, X, None), {"how": "mean"}),
    "needs_gradients": lambda: (Net(needs_gradients), (X,), {}),
    "branches": lambda: (Net(branches), (X,), {}),
    "autocasts": lambda: (Net(autocasts), (X,), {}),
}


@pytest.fixture
def all_is_costly(monkeypatch):
    """Leave a run the allowance for a few dozen elements, so that a small layer is skipped."""
    monkeypatch.setattr(skipping, "_FIRST_ALLOWANCE", 500)
    monkeypatch.setattr(skipping, "_ALLOWANCE_PER_OP", 1)


def how(doc):
    (finding,) = doc.findings
    assert finding.severity == "info"
    return finding.title


def facts(graph):
    nodes = (node for node in graph.walk() if node.look.label not in EXPORTS_OWN)
    return [(n.id, n.module, n.module_class, n.role, list(map(str, n.outputs))) for n in nodes]


@pytest.mark.parametrize("name", EXPORTABLE)
def test_nodes_have_the_ids_order_modules_roles_and_shapes_of_export(name):
    model, args, kwargs = EXPORTABLE[name]()
    doc = fxviz.load(model, args, example_kwargs=kwargs)
    exported = fxviz.load(torch.export.export(model, args, kwargs))
    assert facts(doc[0])[:-1] == facts(exported[0])[:-1]
    is_exported = name in ("branches", "autocasts", "needs_gradients")
    assert ("torch.export" if is_exported else "real run") in how(doc)
    assert doc.warnings == [] and doc.run(*args, kwargs=kwargs).ok
    change = fxviz.compare(doc, exported).changes[0]
    changed = [
        id for link in change.links if link.kind != "kept" for id in link.before + link.after
    ]
    assert all(id.startswith(EXPORTS_OWN) for id in changed)


def test_the_module_of_a_call_keeps_its_state_and_its_gradients():
    model = Net(assigns, buffers=["total", "scale"])
    module = fxviz.load(model, (X,))[0].to_fx()
    for _ in range(2):
        torch.testing.assert_close(module(X + 1), model(X + 1))
    model = Net(frozen)
    graph = fxviz.load(model, (X,))[0]
    assert [node.id for node in graph if "no_grad" in node.meta] == ["linear", "sin"]
    module = graph.to_fx()
    for each in (model, module):
        each(X).sum().backward()
    torch.testing.assert_close(module.fc.weight.grad, model.fc.weight.grad)


def test_the_module_of_a_call_takes_only_its_tensors():
    module = fxviz.load(Settings(), (2, X, None))[0].to_fx()
    assert module(X + 1) == Settings()(2, X + 1)


def test_a_model_that_takes_gradients_is_compared_with_its_graph():
    def slope(self, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(self.fc(x).sin().sum(), x)[0]

    assert fxviz.load(Net(slope), (X,)).run(X + 1).ok


def test_a_distributions_check_of_its_arguments_is_no_warning():
    model = Net(lambda self, x: torch.distributions.Normal(self.fc(x), 1.0).log_prob(x))
    assert fxviz.load(model, (X,)).warnings == []


def test_a_model_is_exported_for_dynamic_shapes_and_beside_a_program():
    model = Net(frozen)
    doc = fxviz.load(model, (X,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert doc[0].ranges and "torch.export" in how(doc)
    program = torch.export.export(model, (X,))
    with fxviz.record(model, (X,)) as rec:
        rec.step("exported", program)
    for doc in (fxviz.compare(model, program, example_inputs=(X,)), rec.document):
        assert {link.kind for link in doc.changes[0].links} == {"kept"}
    assert fxviz.compare(model, model, example_inputs=(X,))[0].kind == "fx_graph"


def test_a_token_out_of_range_is_drawn_as_failing_even_if_the_layers_are_costly():
    model = nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 4))
    for ids in (torch.tensor([8]), torch.full((2**20,), 8)):
        (finding,) = fxviz.load(model, (ids,)).findings
        assert (finding.severity, finding.nodes[0].id) == ("error", "embedding")


def test_a_librarys_look_at_a_mask_is_no_warning_and_is_asserted_in_the_module():
    sizes = {"vocab_size": 8, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    ids, mask = torch.arange(8).view(1, 8), torch.ones(1, 8, dtype=torch.long)
    doc = fxviz.load(model, (ids, mask))
    assert doc.warnings == [] and "path of one run" in how(doc)
    module = doc[0].to_fx()
    torch.testing.assert_close(module(ids.flip(1), mask)[0], model(ids.flip(1), mask)[0])
    with pytest.raises(RuntimeError, match=r'take another.*capture="export"'):
        module(ids, mask.tril(5))


def test_a_product_too_large_for_any_memory_is_drawn_with_its_shape():
    def body(self, x):
        return (x @ x.T).softmax(1) * (x[:, :1] + x[:, 0])

    doc = fxviz.load(Net(body), (torch.ones(2**20, 4),))
    assert doc[0]["mul"].outputs[0].shape == (2**20, 2**20)
    assert "no values were computed" in how(doc) and doc.warnings == []


def writes(self, x):
    out = torch.zeros(3, 4)
    left, right = self.fc(x).chunk(2, 1)
    left.add_(torch.ones(2).expand_as(left))
    out[:2] = self.fc(x)
    self.total.add_(out.sum(0))
    return right.exp(), out.relu()


@pytest.mark.parametrize(
    "make",
    [
        convolution,
        EXPORTABLE["attention"],
        lambda: (Net(writes, buffers=["total"]), (X,), {}),
        lambda: (nn.Sequential(nn.LazyLinear(64), nn.LazyBatchNorm1d(), nn.Dropout()), (X,), {}),
    ],
)
def test_skipping_changes_neither_the_graph_nor_the_model(make, request):
    model, args, _ = make()
    real = fxviz.load(model, args)[0]
    request.getfixturevalue("all_is_costly")
    before = fingerprint(model), torch.get_rng_state().tolist()
    doc = fxviz.load(model, args)
    assert (fingerprint(model), torch.get_rng_state().tolist()) == before
    assert facts(doc[0]) == facts(real)
    assert [node.inputs for node in doc[0]] == [node.inputs for node in real]
    assert "no values" in how(doc)


def test_masks_and_positions_stay_real_so_a_costly_llama_takes_its_true_path(monkeypatch):
    model, args = models.llama(1)
    real = fxviz.load(model, args)
    # It reads its positions, but no input can change those.
    assert real.warnings == [] and "real run" in how(real)
    monkeypatch.setattr(skipping, "_FIRST_ALLOWANCE", 0)
    monkeypatch.setattr(skipping, "_ALLOWANCE_PER_OP", 5000)
    doc = fxviz.load(model, args)
    assert "no values" in how(doc) and facts(doc[0]) == facts(real[0])


def read_or_else(y):
    with contextlib.suppress(BaseException):
        return y.sum().item()
    return 0


def written_then_read(y):
    out = torch.zeros(2, 4)
    out[:] = y
    return out.reshape(-1).tolist()[0]


@pytest.mark.parametrize(
    "read",
    [
        lambda y: y.sum().item(),
        lambda y: len(y[y > 0]),
        lambda y: y.numpy().sum(),
        written_then_read,
        read_or_else,
    ],
)
def test_a_read_of_a_skipped_value_brings_a_real_run(read, all_is_costly):
    model = Net(lambda self, x: x * float(read(self.fc(x).detach())))
    doc = fxviz.load(model, (X,))
    assert "no values" not in how(doc)
    torch.testing.assert_close(doc[0].to_fx()(X), model(X))


@pytest.mark.parametrize("ends_in_a_read", [False, True])
def test_a_cache_that_cannot_be_restored_is_left_with_real_values(ends_in_a_read, all_is_costly):
    @functools.lru_cache
    def tables(size):
        return torch.ones(size, size).tril(), torch.empty(2).copy_(torch.ones(size).cumsum(0)[-2:])

    def body(self, x):
        y = x.sum() * tables(64)[0] * tables(64)[1][0]
        return y * y.sum().item() if ends_in_a_read else y

    doc = fxviz.load(Net(body), (X,))
    assert ("no values" in how(doc)) != ends_in_a_read
    assert not any(isinstance(each, FakeTensor) for each in tables(64))
    torch.testing.assert_close(tables(64), tables.__wrapped__(64))


def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))


@pytest.mark.parametrize(("ranks", "dtype"), [(1, None), (4, torch.bfloat16)])
def test_a_sharded_model_has_the_graph_of_the_plain_one_and_needs_no_other_rank(ranks, dtype):
    model = mlp()
    plain = fxviz.load(copy.deepcopy(model).to(dtype), (X.to(dtype),))[0]
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
    try:
        mesh, policy = init_device_mesh("cpu", (ranks,)), MixedPrecisionPolicy(dtype)
        for module in (model[0], model):
            fully_shard(module, mesh=mesh, mp_policy=policy)
        weights = list(map(id, model.parameters()))
        doc = fxviz.load(model, (X,))
        assert ("no values" in how(doc)) == (ranks > 1)
        shapes = [(node.id, node.outputs) for node in doc[0] if node.id not in ("input", "to")]
        assert shapes == [(node.id, node.outputs) for node in plain if node.id != "input"]
        doc.run(X)
        assert not [each for each in doc.findings if each.severity == "error"]
        for capture in ("export", "run"):
            assert fxviz.load(model, (X,), capture=capture)[0].search("op:linear")
        assert list(map(id, model.parameters())) == weights
        model(X).sum().backward()
        assert all(weight.grad is not None for weight in model.parameters())
    finally:
        torch.distributed.destroy_process_group()


def with_subclass_weight(model):
    weight = model[0].weight.detach()
    model[0].weight = nn.Parameter(TwoTensor(weight, weight.clone()))
    return model


def checkpointed(model):
    model.forward = functools.partial(checkpoint, model.forward, use_reentrant=False)
    return model


@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, torch.compile, checkpointed, with_subclass_weight]
)
def test_a_wrapped_model_has_shapes(wrap):
    doc = fxviz.load(wrap(mlp()), (X,))
    assert [node.outputs[0].shape for node in doc[0].search("op:linear")] == [(2, 6), (2, 2)]
    assert how(doc) and doc.warnings == []


def test_a_meta_model_says_that_no_values_were_computed():
    assert "no values were computed" in how(fxviz.load(mlp().to("meta"), (X.to("meta"),)))


@pytest.mark.parametrize("is_costly", [False, True])
def test_a_backward_op_has_the_module_of_its_forward_op(is_costly, request):
    model = mlp()
    if is_costly:
        request.getfixturevalue("all_is_costly")
    doc = fxviz.load(lambda x: model(x).sum().backward(), (X,))
    products = [node.module for node in doc[0] if node.look.label in ("addmm", "mm")]
    assert products == ["0", "2", "2", "2", "0"]
    assert doc[0]["threshold_backward"].module == "1"
    assert ("no values" in how(doc)) == is_costly
    assert all(weight.grad is None for weight in model.parameters())
