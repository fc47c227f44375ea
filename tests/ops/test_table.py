"""The table of operators, against torch's schemas."""

from collections import defaultdict

import torch

from fxviz.ops.table import LISTED, is_view

MAY_COPY = {"to", "contiguous", "reshape", "flatten"}


def schemas():
    """By name, those of ATen's operators that the dispatcher has and that return tensors."""
    found, dispatched = defaultdict(list), set(torch._C._dispatch_get_all_op_names())
    for schema in torch._C._jit_get_all_schemas():
        known = f"{schema.name}.{schema.overload_name}".rstrip(".") in dispatched
        tensors = any(str(result.type) in ("Tensor", "List[Tensor]") for result in schema.returns)
        written = any(argument.is_out for argument in schema.arguments)
        if schema.name.startswith("aten::") and known and tensors and not written:
            found[schema.name[6:]].append(schema)
    return found


def test_views_are_those_whose_schemas_return_an_alias():
    known = {name: each for name, each in schemas().items() if not name.startswith("_test_")}
    aliasing = {n for n, each in known.items() if any(s.returns[0].alias_info for s in each)}
    assert len(aliasing) > 200
    assert {n for n in known if is_view("call_function", f"aten.{n}.x", n)} == aliasing - MAY_COPY


def test_a_function_that_only_shares_a_views_name_is_none():
    assert is_view("call_method", "unfold", "unfold")
    assert is_view("call_function", "torch.transpose", "transpose")
    assert not is_view("call_function", "torch.nn.functional.unfold", "unfold")
    assert not is_view("call_function", "operator.and_", "and_")


def test_parameters_are_in_the_order_of_the_schemas():
    def plain(names):
        return [
            {"input": "self", "grad": "grad_out", "grad_out_": "grad_out"}.get(n, n) for n in names
        ]

    checked = 0
    for name, each in schemas().items():
        # The table's quantising ops are those of `quantized_decomposed`, not ATen's.
        if name in LISTED and "quantize" not in name and (listed := plain(LISTED[name].parameters)):
            starts = [plain(a.name for a in s.arguments[: len(listed)]) for s in each]
            assert listed in starts, name
            checked += 1
    assert checked > 40
