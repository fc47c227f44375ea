"""The private names through which operators are described still do what we rely on."""

import operator

import torch

from fxviz.fx import compat


def test_operators_give_their_schemas():
    assert compat.own_schema(torch.ops.aten.mm.default).name == "aten::mm"
    assert compat.own_schema(torch.mm) is None
    assert "out" in [schema.overload_name for schema in compat.overload_schemas(torch.ops.aten.mm)]


def test_builtins_name_the_private_modules_that_we_translate():
    builtins = operator.add, torch.nn.functional.linear, torch.linalg.inv, torch.fft.fft
    assert {each.__module__ for each in (*builtins, torch.special.erf)} == {*compat.PUBLIC_MODULES}
