"""Each private upstream name still does what its `compat.py` relies on."""

import logging
import subprocess
import sys

import pytest
import torch
from torch import fx, nn

from fxviz.compile import compat as compiling
from fxviz.fx import compat
from fxviz.readers.eager import compat as eager


class Seen(eager.LeanDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.append(str(op))
        return op(*args, **(kwargs or {}))


def test_below_autograd_a_mode_sees_whole_ops_and_outside_modes_none():
    x = torch.ones(2, 2)
    with eager.below_autograd(), Seen() as mode:
        nn.functional.linear(x, x)
        with compat.outside_modes():
            x.sin()
    assert mode.ops == ["aten.linear.default"]
    assert not hasattr(Seen.__torch_dispatch__, "__wrapped__")


def test_compiled_things_give_back_what_they_wrap():
    for thing in (nn.ReLU(), lambda x: x):
        assert eager.uncompiled(torch.compile(thing)) is thing is eager.uncompiled(thing)


def test_an_appended_node_is_what_create_node_would_make():
    ours, theirs = fx.Graph(), fx.Graph()
    for name in ("sin", "sin_2", "sin", "sin", "sum", "sum", "a.b", "a.b"):
        eager.append_node(ours, "call_function", torch.sin, name, (1,), {})
        theirs.create_node("call_function", torch.sin, (1,), name=name)
    assert str(ours) == str(theirs) and len(ours.nodes) == 8
    assert ours.find_nodes(op="call_function", target=torch.sin) == list(ours.nodes)
    assert ours.call_function(torch.sin).name == theirs.call_function(torch.sin).name


def test_a_modules_tables():
    module = nn.Sequential(nn.BatchNorm1d(1), nn.GRU(1, 1))
    assert list(compat.table(module, compat.MODULES)) == ["0", "1"]
    assert list(compat.table(module[0], compat.PARAMETERS)) == ["weight", "bias"]
    assert "running_mean" in compat.table(module[0], compat.BUFFERS)
    assert vars(module[1])[compat.FLAT_WEIGHTS][0] is module[1].weight_ih_l0
    module.register_forward_hook(print)
    module.register_forward_pre_hook(print)
    assert [len(vars(module)[name]) for name in compat.FORWARD_HOOKS] == [1, 1]


def test_a_graph_modules_hooks_fire():
    gm, fired = fx.symbolic_trace(lambda x: x.sin()), []
    vars(gm)[compat.CREATE_HOOKS].append(lambda node: fired.append(node.name))
    vars(gm)[compat.REPLACE_HOOKS].append(lambda old, new, user: fired.append((old.name, new)))
    x, sin, _ = gm.graph.nodes
    sin.replace_all_uses_with(gm.graph.call_method("cos", (x,)))
    assert fired == ["cos", ("sin", "cos")]


def test_an_unlifted_program_has_its_guards_and_its_pytrees():
    compat.import_compiler()
    module = torch.export.export(nn.ReLU(), (torch.ones(2),)).module()
    assert [n.target for n in module.graph.nodes if n.op == "call_module"] == [compat.GUARDS]
    assert isinstance(compat.pytree_info(module.graph).out_spec, compat.TreeSpec)


def test_versions_and_handles():
    x = torch.ones(1).add_(1)
    assert compat.version_of(x) == 1
    compat.set_version(x, 7)
    assert compat.version_of(x) == 7
    handles = [compat.handle_of(t.untyped_storage()) for t in (x, x[:], x.clone())]
    assert handles[0] == handles[1] != handles[2]
    assert compat.handle_of(torch.default_generator) != compat.handle_of(torch.Generator())


def test_a_fake_tensor_keeps_its_device_and_its_failures_are_logged_where_we_listen(caplog):
    mode = compat.FakeTensorMode()
    fake = compat.FakeTensor(mode, torch.empty(2, 3, device="meta"), torch.device("cpu"))
    assert fake.device.type == "cpu"
    logger = logging.getLogger(compat.TRACER_LOGGERS[0])
    logger.addHandler(caplog.handler)
    with pytest.raises(RuntimeError):
        fake @ fake
    logger.removeHandler(caplog.handler)
    assert caplog.records


def test_pytrees_and_operators():
    nested = {"a": [1, 2.0]}
    assert compat.tree_leaves(nested) == compat.tree_flatten(nested)[0] == [1, 2.0]
    assert compat.tree_map_only(int, str, nested) == {"a": ["1", 2.0]}
    assert isinstance(torch.ops.aten.sin, compat.OpOverloadPacket)
    assert isinstance(torch.ops.aten.sin.default, compat.OpOverload)
    assert isinstance(torch.ops.higher_order.cond, compat.HigherOrderOperator)


def test_compiles_log_their_records_and_intern_file_names(caplog):
    logger = logging.getLogger(compiling.TRACE_LOGGER)
    logger.addHandler(caplog.handler)
    torch.compile(lambda x: x.cosh(), backend="eager")(torch.ones(1))
    logger.removeHandler(caplog.handler)
    assert any("dynamo_output_graph" in getattr(r, "metadata", ()) for r in caplog.records)
    assert __file__ in compiling.interned_strings()


# It hides names from fxviz alone, as if torch had renamed them and all its own uses.
WITH_NAMES_MOVED = """
import importlib, sys, types, torch, torch._dynamo

class Hiding(types.ModuleType):
    def __getattribute__(self, name):
        asker = sys._getframe(1).f_globals.get("__name__", "")
        path = f"{super().__getattribute__('__name__')}:{name}"
        if path in sys.argv and asker.startswith(("fxviz", "pkgutil")):
            raise AttributeError(path)
        return super().__getattribute__(name)

for path in sys.argv[1:]:
    importlib.import_module(path.partition(":")[0]).__class__ = Hiding
import fxviz

model, x = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh()), torch.ones(1, 2)
for capture in ("export", "run"):
    doc = fxviz.load(model, (x,), capture=capture)
    assert doc[0]["tanh"].module == "1" and doc[0].to_fx()(x) is not None
with fxviz.record(provenance=True) as rec:
    torch.compile(lambda x: x.sin(), backend="eager")(x)
assert rec.document[0]["sin"] and rec.document.run().ok
assert fxviz.check(model, torch.compile(model, backend="eager"), (x,)).ok
negating = lambda module, inputs: lambda *args: [-each for each in module(*args)]
assert not fxviz.check(model, torch.compile(model, backend=negating), (x,)).ok
"""
MOVED = [
    "torch._C:_AutoDispatchBelowAutograd",
    "torch._C:_InferenceMode",
    "torch._C:_is_any_autocast_enabled",
    "torch._C._functorch:get_dynamic_layer_stack_depth",
    "torch._C._functorch:is_functorch_wrapped_tensor",
    "torch._dynamo.convert_frame:input_codes",
    "torch._inductor.codecache:FxGraphCache",
    "torch._ops:HigherOrderOperator",
    "torch.nn.attention:_backend_names",
    "torch.utils._python_dispatch:_disable_current_modes",
]


@pytest.mark.slow
def test_private_names_that_have_moved_are_warned_of_and_the_rest_works():
    command = [sys.executable, "-c", WITH_NAMES_MOVED, *MOVED]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    warned = "".join(line for line in done.stderr.splitlines() if "fxviz cannot" in line)
    assert [path for path in MOVED if path.partition(":")[2] not in warned] == []
