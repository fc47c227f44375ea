"""The two torch modes that record a run: one for ops, and one for reads that use no op."""

from __future__ import annotations

import functools
import re
import sys
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from ...fx.compat import FakeTensor, outside_modes, tree_leaves
from ...fx.isolation import may_write, written_arguments
from ...fx.targets import is_higher_order, schema_of, short_name
from .compat import SET_GRAD_ENABLED, LeanDispatchMode, is_autocasting
from .places import ModuleStack, is_users_code
from .skipping import Skipper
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
# These use a tensor's memory with no op, and give no value to the graph.
_USES_MEMORY = {Tensor.data_ptr, Tensor.__deepcopy__, Tensor.__reduce_ex__}
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
# A run skips autograd, so its results neither require gradients nor take hooks.
_REQUIRES_GRAD = Tensor.requires_grad.__get__  # type: ignore[attr-defined]
_USES_AUTOGRAD = {_REQUIRES_GRAD, Tensor.register_hook, Tensor.retain_grad}
_WATCHED = {*_READS_WITHOUT_OP, *_USES_MEMORY, *_USES_AUTOGRAD, _SET_DATA, SET_GRAD_ENABLED}
_SEQUENCES = (list, tuple)
_LACKS_VALUES = attrgetter("block.lacks_values")
# These may return their input unchanged. They then get a node only where export would give one.
_CASTS = {"to", "type_as", "contiguous", "resolve_conj", "resolve_neg"}


class NeedsExport(BaseException):
    """Stops a run at something that only export shows whole. Its argument names that thing."""


class OpFailure(NamedTuple):
    """An op that raised. It becomes a node only if the model does not catch the error."""

    error: Exception
    op: Any
    args: Any
    kwargs: Any
    place: tuple[str, ModuleStack]


class _OpInfo(NamedTuple):
    name: str
    # What export calls its nodes: `and` for `__and__`, and `numpy_t` for `numpy_T`.
    exported_name: str
    # Whether it changes a tensor's shape in place, as `unsqueeze_` does, and none of its numbers.
    reshapes: bool
    returns_nothing: bool
    # Whether it only gives another view of its input, and so costs nothing.
    views: bool
    # Whether it is about the profiler, a fake tensor's device or autograd, and gets no node.
    is_ignored: bool
    is_higher_order: bool
    may_write: bool
    # If its last argument allows cuDNN, the defaults of the others. Export turns cuDNN off,
    # except in torch 2.9.
    before_cudnn: tuple[Any, ...]


@functools.cache
def _op_info(op: Any) -> _OpInfo:
    schema = schema_of(op)
    reshapes = torch.Tag.inplace_view in getattr(op, "tags", ())
    name = short_name(op)
    views = reshapes or (getattr(op, "is_view", False) and name not in _CASTS)
    is_ignored = op.namespace in ("profiler", "prim") or op is aten.detach_.default
    exported_name = re.sub(r"^__(.*)__$", r"\1", name).lower()
    returns_nothing = bool(schema) and not schema.returns
    arguments = schema.arguments if schema else []
    has_flag = name.endswith("_norm") and arguments and arguments[-1].name.startswith("cudnn_")
    defaults = tuple(each.default_value for each in arguments[:-1]) if has_flag else ()
    defaults = defaults if torch.__version__ >= "2.10" else ()
    facts = reshapes, returns_nothing, views, is_ignored, is_higher_order(op), may_write(op)
    return _OpInfo(name, exported_name, *facts, defaults)


class OpMode(LeanDispatchMode):
    """Runs each op, and then puts it on the tape."""

    supports_higher_order_operators = True

    def __init__(self, tape: Tape, skipper: Skipper | None, may_export: bool) -> None:
        super().__init__()
        self.tape, self.skipper, self.may_export = tape, skipper, may_export
        self.failure: OpFailure | None = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tape, kwargs, info = self.tape, kwargs or {}, _op_info(op)
        if info.is_ignored:
            return op(*args, **kwargs)
        if info.is_higher_order and self.may_export:
            raise NeedsExport(f"the bodies of its {info.name}")
        if info.is_higher_order and info.name in ("cond", "while_loop"):
            with self:
                return _cond(*args) if info.name == "cond" else _while_loop(*args)
        if op is aten.lift_fresh.default:
            tape.add_fresh(args[0])
            return args[0]
        if info.name in _READS:
            for tensor in _tensors(args):
                self.require_values(tensor)
                tape.add_read(tensor, _READS[info.name])
            return op(*args, **kwargs)

        tensors = _tensors((*args, *kwargs.values()) if kwargs else args)
        inputs = list(map(tape.origin, tensors))
        written = written_arguments(op, args, kwargs) if info.may_write else []
        skipper, lacks_values = self.skipper, False
        if skipper:
            lacks_values = any(map(_LACKS_VALUES, inputs))
            is_free = info.views and len(tensors) == 1
            if is_free or not skipper.skips(op, info.name, args, tensors, lacks_values):
                skipper = None
        for tensor in written:
            if not tape.origin(tensor).block.is_new:
                (tape.state.backups.save_version if skipper else tape.state.backups.save)(tensor)
        if generator := kwargs.get("generator"):
            tape.state.backups.save(generator)
            tape.argument(generator)
        try:
            result = skipper.call(op, args, kwargs) if skipper else op(*args, **kwargs)
        except Exception as error:
            place = tape.lines.now(), tape.modules.now()
            self.failure = OpFailure(error, op, tape.argument(args), tape.argument(kwargs), place)
            raise

        if not written and args and result is args[0]:
            if info.name in _CASTS:
                if not tape.like_export:
                    return result
            elif type(result) in (Tensor, FakeTensor) and not result.requires_grad:
                # Dropout in eval mode returns its input, which must keep its own node.
                result = result.detach()
        made = [result] if type(result) is Tensor else _tensors((result,))
        if not (made or written or info.returns_nothing):
            return result  # Such as `is_floating_point`.
        block = inputs[0].block if len(inputs) == 1 and made and not written else None
        viewed = block is not None and block.writes and block is tape.memory.block(made[0], True)
        name = info.exported_name if tape.like_export else info.name
        if tape.like_export and (defaults := info.before_cudnn):
            args = (*args[: len(defaults)], *defaults[len(args) :], False)
        arguments = tape.arguments(args, inputs, bool(viewed))
        node = tape.call(op, name, arguments, kwargs and tape.argument(kwargs))
        for tensor in () if info.reshapes else written:
            tape.add_write(node, tensor, any(tensor is each for each in made))
        tape.add_results(node, result, inputs)
        if self.skipper and (skipper or lacks_values):
            for tensor in written if args and result is args[0] else (*written, *made):
                tape.origin(tensor).block.lacks_values = self.skipper.has_skipped = True
        return result

    def require_values(self, tensor: Tensor) -> None:
        origin = self.tape.memory.origin(tensor)
        if self.skipper and (type(tensor) is FakeTensor or (origin and origin.block.lacks_values)):
            self.skipper.give_up()


def _tensors(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, _SEQUENCES) and value and type(value[0]) is not int:
            found += _tensors(value)
    return found


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Any, constants: Any = ()) -> Any:
    while goes_on(*carried, *constants):
        carried = tuple(tree_leaves(body(*carried, *constants)))
    return carried


class FunctionMode(TorchFunctionMode):
    """Records values that leave torch, assignments to `.data`, and `no_grad` blocks.

    While it is active, attention layers do not take their fused fast path.
    """

    def __init__(self, ops: OpMode) -> None:
        self.ops, self.tape = ops, ops.tape
        self._has_grad = torch.is_grad_enabled()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if is_autocasting() and self.ops.may_export:
            raise NeedsExport("its autocast block")
        if function in _WATCHED:
            return self._watch(function, args, kwargs or {})
        return function(*args, **kwargs) if kwargs else function(*args)

    def _watch(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function is SET_GRAD_ENABLED:
            self.tape.in_no_grad = self.tape.like_export and self._has_grad and not args[0]
        elif function in _USES_AUTOGRAD:
            origin = self.tape.memory.origin(args[0])
            matters = function != _REQUIRES_GRAD or is_users_code(sys._getframe(2).f_code)
            is_result = origin and origin.block.is_new
            if matters and is_result and self.ops.may_export and torch.is_grad_enabled():
                raise NeedsExport("whole ops whose results require gradients")
        elif function in _USES_MEMORY:
            self.ops.require_values(args[0])
        elif function in _READS_WITHOUT_OP:
            with outside_modes():
                self.ops.require_values(args[0])
                self.tape.add_read(args[0], *_READS_WITHOUT_OP[function])
                return function(*args, **kwargs)
        elif not is_lazy(args[0]):
            with outside_modes():
                self.ops.require_values(args[1])
                source = self.tape.origin(args[1])
                self.tape.memory.bind(args[0], source.node, source.block, source.writes)
        return function(*args, **kwargs)
