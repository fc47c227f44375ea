"""Every product and attention has FLOPs, or says that they are unknown."""

import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.flop_counter import FlopCounterMode

import fxviz
from fxviz.ops.table import HEAVY, LISTED, operator

aten, functional = torch.ops.aten, nn.functional


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def counted(function, *inputs):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        function(*inputs)
    return counter.get_total_flops()


def total(*source, **options):
    nodes = list(fxviz.load(*source, **options)[0].walk())
    assert [node.id for node in nodes if "flops_unknown" in node.values] == []
    return sum(node.values.get("flops", 0) for node in nodes)


def heads_first(*tensors):
    return functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in tensors))


def bilinear_by_products(a, b, weight):
    return torch.bmm(
        (a @ weight.transpose(0, 1).flatten(1)).view(len(a), len(weight), -1), b[..., None]
    )


# Each has a function, its inputs' shapes, and the same work in ops that torch counts.
PRODUCTS = {
    "tensordot": (
        lambda a, b: torch.tensordot(a, b, ([0, 2], [1, 0])),
        [(2, 3, 5), (5, 2, 7)],
        None,
    ),
    "inner": (torch.inner, [(2, 3, 5), (7, 5)], None),
    "multi_dot": (lambda *m: torch.linalg.multi_dot(m), [(9,), (9, 2), (2, 11), (11, 3)], None),
    "power": (lambda a: torch.linalg.matrix_power(a, 11), [(2, 3, 3)], None),
    "vecdot": (
        lambda a, b: torch.linalg.vecdot(a, b, dim=0),
        [(5, 3), (5, 1)],
        lambda a, b: a.T @ b,
    ),
    "addbmm": (torch.addbmm, [(3, 7), (2, 3, 5), (2, 5, 7)], lambda _, a, b: a @ b),
    "in place": (lambda c, a, b: (c + 1).addmm_(a, b), [(3, 7), (3, 5), (5, 7)], torch.addmm),
    "bilinear": (functional.bilinear, [(2, 3), (2, 5), (7, 3, 5)], bilinear_by_products),
    "conv_tbc": (
        torch.conv_tbc,
        [(9, 2, 3), (4, 3, 5), (5,)],
        lambda x, w, b: functional.conv1d(x.permute(1, 2, 0), w.permute(2, 1, 0)),
    ),
    "flex": (
        flex_attention,
        [(1, 2, 3, 8), *[(1, 2, 5, 8)] * 2],
        aten.scaled_dot_product_attention,
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_costs_what_its_plain_form_does(name, tmp_path):
    function, shapes, plain = PRODUCTS[name]
    inputs = tuple(map(torch.ones, shapes))
    program = torch.export.export(Function(function), inputs)
    (tmp_path / "a.txt").write_text(program.graph_module.print_readable(print_output=False))
    assert total(program) == total(tmp_path / "a.txt") == counted(plain or function, *inputs) > 0


def test_a_bilinear_layer_costs_the_same_once_decomposed():
    inputs = torch.ones(2, 3), torch.ones(2, 5), torch.ones(7, 3, 5)
    assert total(make_fx(functional.bilinear)(*inputs)) == counted(bilinear_by_products, *inputs)


def called(op, *args, result):
    """A graph of one call, for kernels that need a device or packed operands to run."""
    graph = fx.Graph()

    def node(value):
        if isinstance(value, torch.Tensor):
            (made := graph.placeholder(f"x{len(graph.nodes)}")).meta["val"] = value
            return made
        return value

    (call := graph.call_function(op, tuple(map(node, args)))).meta["val"] = result
    graph.output(call)
    return graph


def test_grouped_products_cost_what_their_groups_do():
    a, b, ends = torch.ones(6, 16), torch.ones(16, 8), torch.ones(2)
    by_rows = called(aten._grouped_mm.default, a, b.expand(2, 16, 8), ends, result=a @ b)
    by_terms = called(aten._grouped_mm.default, a, b, ends, result=torch.ones(2, 6, 8))
    assert total(by_rows) == total(by_terms) == counted(torch.mm, a, b)


def test_kernels_with_the_length_first_cost_what_plain_attention_does(lower):
    import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401

    q, k = torch.ones(2, 3, 4, 8), torch.ones(2, 7, 4, 8)
    calls = [
        (aten._flash_attention_forward, q, k, k, None, None),
        (aten._efficient_attention_forward, q, k, k, None, None),
        (torch.ops.llama.custom_sdpa, q, k, k, 4),
        (torch.ops.llama.sdpa_with_kv_cache, q, q, q, k, k, 4, 3),
    ]
    found = {total(called(op.default, *args, result=q)) for op, *args in calls}
    assert found == {counted(heads_first, q, k, k)}

    def cached(q, keys, values):
        return torch.ops.llama.sdpa_with_kv_cache(q, q, q, keys, values, 4, 3)

    program = torch.export.export(Function(cached), (q, k, k.clone()))
    assert {total(program.run_decompositions({}))} == found


def test_fused_kernels_cost_what_the_layers_that_they_replace_do():
    x, fused = torch.ones(2, 4, 7, 7), torch.ops.mkldnn
    layer, transposed = nn.Conv2d(4, 6, 3, groups=2), nn.ConvTranspose2d(4, 6, 3, stride=2)
    y, weight = layer(x), layer.weight
    plain = called(fused._convolution_pointwise.default, x, weight, layer.bias, result=y)
    added = called(fused._convolution_pointwise_.binary, y, x, weight, result=y)
    assert total(plain) == total(added) == counted(layer, x)
    op = fused._convolution_transpose_pointwise.default
    assert total(called(op, x, transposed.weight, result=transposed(x))) == counted(transposed, x)


def test_multi_head_attention_costs_the_same_fused_and_whole():
    layer, x = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), torch.ones(2, 5, 8)
    attention = Function(lambda x: layer.self_attn(x, x, x))
    expected = [counted(layer, x), counted(attention, x)]
    layer.eval().requires_grad_(False)
    own = layer.self_attn
    shared = 8, 2, own.in_proj_weight, own.in_proj_bias, own.out_proj.weight, own.out_proj.bias
    norms = (*layer.norm1.parameters(), *layer.norm2.parameters())
    rest = (False, False, 1e-5, *norms, *layer.linear1.parameters(), *layer.linear2.parameters())
    whole = make_fx(lambda x: torch._transformer_encoder_layer_fwd(x, *shared, *rest))(x)
    alone = make_fx(lambda x: torch._native_multi_head_attention(x, x, x, *shared))(x)
    assert [total(whole), total(alone)] == expected


def test_a_fused_lstms_backward_pass_costs_twice_its_forward_pass(monkeypatch):
    layer, x = nn.LSTM(4, 6), torch.ones(3, 2, 4, requires_grad=True)
    gm = make_fx(lambda x: torch.autograd.grad(layer(x)[0].sum(), [x, *layer.parameters()]))(x)
    assert "mkldnn_rnn_layer_backward" in gm.code
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert total(gm) == 3 * counted(layer, x)


def test_each_op_with_a_formula_is_of_a_kind_that_has_flops():
    assert [n for n, row in LISTED.items() if row.flops and operator(n).kind not in HEAVY] == []
    others = "upsample_bilinear2d _reorder_linear_weight cummax convert_element_type linear_prepack"
    assert [name for name in others.split() if operator(name).kind in HEAVY] == []


@torch.library.custom_op("fxviz_products::mix", mutates_args=())
def mix(x: torch.Tensor) -> torch.Tensor:
    return x @ x


mix.register_fake(torch.empty_like)


def test_ops_that_a_total_leaves_out_say_why():
    def function(x, rows):
        return mix(x @ x).relu(), rows @ x, torch.linalg.matrix_power(x, -1)

    sizes = (({}, {0: torch.export.Dim("rows")}),)
    inputs = torch.eye(4), torch.ones(3, 4)
    graph = fxviz.load(torch.export.export(Function(function), inputs, dynamic_shapes=sizes))[0]
    assert {n.id: n.values["flops_unknown"] for n in graph.search("has:flops_unknown")} == {
        "mix": "its work is not in the graph",
        "matmul_1": "dynamic sizes",
        "linalg_matrix_power": "no formula for this call",
    }
    assert [node.id for node in graph.search("has:bytes_unknown")] == ["inputs_1", "matmul_1"]
    alone, whole = (fxviz.load(Function(f), inputs[:1])[0] for f in (mix, torch.relu))
    assert alone["mix"].values["flops_unknown"] and whole.search("has:flops_unknown") == []


def test_the_share_of_flops_says_what_it_leaves_out(lower):
    def share(function):
        model = nn.Sequential(nn.Linear(4, 4), Function(function))
        graph = fxviz.load(lower(torch.export.export(model, (torch.ones(4, 4),))))[0]
        return dict(graph.summary["Share delegated"].rows)["by FLOPs"]

    assert share(mix) == "100.0%, leaving out 1 op"
    assert share(torch.relu) == "100.0%"
    assert share(torch.erf) == "100.0%, counting only products and attention"
