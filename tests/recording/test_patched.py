"""The table of patches, checked against the installed torch, torchao and ExecuTorch."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

from fxviz.recording.listener import Listener
from fxviz.recording.patched import ARM_PASSES, PATCHED, Target
from fxviz.recording.patching import around_call


def state_of(target):
    owner = target._replace(name="").find()
    return vars(owner).get(target.name), getattr(target.find(), "__code__", None)


# Arm's passes cannot be imported without its tools, so tests/npu holds that row.
@pytest.mark.parametrize("target", [t for t in PATCHED if t != ARM_PASSES], ids=str)
def test_each_target_exists_and_is_restored(target):
    importlib.import_module(target.module)
    assert callable(target.find())
    before, listener = state_of(target), Listener()
    with around_call(target, listener, lambda call, *args, **kwargs: call()):
        assert state_of(target) != before
    assert state_of(target) == before and listener.warnings == []


@pytest.mark.parametrize("target", [t for t in PATCHED if not t.owner and not PATCHED[t]], ids=str)
def test_a_function_that_is_replaced_by_name_is_looked_up_by_that_name(target):
    module = importlib.import_module(target.module)
    tree = ast.parse(inspect.getsource(module))
    if any(isinstance(node, ast.Name) and node.id == target.name for node in ast.walk(tree)):
        return
    # Its caller may import it inside a function, which looks it up anew on each call.
    callers = [path.read_text("utf-8") for path in Path(module.__file__).parent.glob("*.py")]
    line = f"    from .{target.module.rpartition('.')[2]} import {target.name}\n"
    assert any(line in text for text in callers)


def test_nothing_outside_the_table_is_patched():
    with pytest.raises(AssertionError), around_call(Target("json", "", "dumps"), Listener(), print):
        pass
