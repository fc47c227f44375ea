"""The two torch modes that record a run: one for ops, and one for reads that use no op."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...fx.compat import outside_modes, tree_leaves
from ...fx.isolation import written_arguments
from ...fx.targets import is_higher_order, schema_of, short_name
from .compat import LeanDispatchMode
from .places import ModuleStack
from .tape import Tape

aten = torch.ops.aten

# Maps each op that hands a tensor's value to Python to how users write it.
_READS = {"item": ".item()", "_local_scalar_dense": ".item()", "is_nonzero": "a test such as `if`"}
_READS |= {"equal": "torch.equal()", "allclose": "torch.allclose()"}
# Maps each read that dispatches no op to its name, and to whether it shares the tensor's memory.
_READS_WITHOUT_OP = {
    Tensor.numpy: (".numpy()", True),
    Tensor.__array__: ("NumPy", True),
    Tensor.__dlpack__: ("DLPack", True),
    Tensor.tolist: (".tolist()", False),
}
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
# These get no node when they return their input unchanged.
_CASTS = {"to", "type_as", "contiguous", "resolve_conj", "resolve_neg"}


class OpFailure(NamedTuple):
    """An op that raised. It becomes a node only if the model does not catch the error."""

    error: Exception
    op: Any
    args: Any
    kwargs: Any
    place: tuple[str, ModuleStack]


class _OpInfo(NamedTuple):
    name: str
    # Whether it changes a tensor's shape in place, as `unsqueeze_` does, and none of its numbers.
    reshapes: bool
    returns_nothing: bool


@functools.cache
def _op_info(op: Any) -> _OpInfo:
    schema = schema_of(op)
    reshapes = torch.Tag.inplace_view in getattr(op, "tags", ())
    return _OpInfo(short_name(op), reshapes, bool(schema) and not schema.returns)


class OpMode(LeanDispatchMode):
    """Runs each op, and then puts it on the tape."""

    supports_higher_order_operators = True

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape
        self.failure: OpFailure | None = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tape, kwargs, info = self.tape, kwargs or {}, _op_info(op)
        if op.namespace == "profiler" or op is aten.detach_.default:
            return op(*args, **kwargs)
        if is_higher_order(op) and info.name in ("cond", "while_loop"):
            with self:
                return _cond(*args) if info.name == "cond" else _while_loop(*args)
        if op is aten.lift_fresh.default:
            tape.add_fresh(args[0])
            return args[0]
        if info.name in _READS:
            for tensor in _tensors(args):
                tape.add_read(tensor, _READS[info.name])
            return op(*args, **kwargs)

        inputs = [tape.origin(tensor) for tensor in _tensors((*args, *kwargs.values()))]
        written = written_arguments(op, args, kwargs)
        for tensor in written:
            if not tape.origin(tensor).block.is_new:
                tape.state.backups.save(tensor)
        if generator := kwargs.get("generator"):
            tape.state.backups.save(generator)
            tape.argument(generator)
        try:
            result = op(*args, **kwargs)
        except Exception as error:
            place = tape.lines.now(), tape.modules.stack
            self.failure = OpFailure(error, op, tape.argument(args), tape.argument(kwargs), place)
            raise

        if not written and args and result is args[0]:
            if info.name in _CASTS:
                return result
            # Dropout in eval mode returns its input. Detach it, so that the input keeps its own
            # node.
            if type(result) is Tensor and not result.requires_grad:
                result = result.detach()
        made = _tensors((result,))
        if not (made or written or info.returns_nothing):
            return result  # Such as `is_floating_point`.
        block = inputs[0].block if len(inputs) == 1 and made and not written else None
        viewed = block is not None and block.writes and block is tape.memory.block(made[0], True)
        node = tape.call(op, info.name, tape.argument(args, bool(viewed)), tape.argument(kwargs))
        for tensor in () if info.reshapes else written:
            tape.add_write(node, tensor, any(tensor is each for each in made))
        tape.add_results(node, result, inputs)
        return result


def _tensors(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple) and value and type(value[0]) is not int:
            found += _tensors(value)
    return found


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Any, constants: Any = ()) -> Any:
    while goes_on(*carried, *constants):
        carried = tuple(tree_leaves(body(*carried, *constants)))
    return carried


class FunctionMode(TorchFunctionMode):
    """Records values that leave torch, and assignments to `.data`.

    While it is active, attention layers do not take their fused fast path.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape = tape

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _READS_WITHOUT_OP:
            with outside_modes():
                self.tape.add_read(args[0], *_READS_WITHOUT_OP[function])
                return function(*args, **(kwargs or {}))
        if function == _SET_DATA:
            with outside_modes():
                source = self.tape.origin(args[1])
                self.tape.memory.bind(args[0], source.node, source.block, source.writes)
        return function(*args, **(kwargs or {}))
