"""Holds the private torch names that checking compiled code needs."""

from __future__ import annotations

import contextlib
import copy
import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch

from ...model.errors import unless_moved
from ..compat import compiled_codes, drop_entry, entry_guards, innermost_backend, lowerings

_SPARING_CACHES = "keep the compiles of a check out of torch's caches"


def is_compiled(thing: Any) -> bool:
    """Return whether `torch.compile` made this, or it is a module whose `compile` was called."""
    names = ("_torchdynamo_orig_callable", "_compiled_call_impl")
    return callable(thing) and any(getattr(thing, name, None) is not None for name in names)


def is_package(thing: Any) -> bool:
    """Return whether this is a loaded AOTInductor package, without importing Inductor."""
    package = sys.modules.get("torch.export.pt2_archive._package")
    return isinstance(thing, getattr(package, "AOTICompiledModel", ()))


@unless_moved("place a fault inside compiled code")
def backend_of(compiled: Any) -> Any:
    """Return the backend of something that `is_compiled`, or None if it only disables Dynamo."""
    wrapper = getattr(compiled, "_compiled_call_impl", None) or compiled
    context = getattr(wrapper, "dynamo_ctx", None)
    if context is None and inspect.isroutine(wrapper):
        context = inspect.getclosurevars(wrapper).nonlocals.get("self")
    callback = getattr(context, "callback", None)
    return innermost_backend(callback) if callback else None


def is_restart(error: Exception) -> bool:
    """Return whether a backend raises this to have Dynamo trace again."""
    from torch._dynamo.exc import RestartAnalysis

    return isinstance(error, RestartAnalysis)


def backend_name(backend: Any) -> str:
    return str(getattr(backend, "compiler_name", None) or getattr(backend, "__name__", "backend"))


def backend_options(backend: Any) -> dict[str, Any]:
    """Return the settings that `mode=` and `options=` gave to Inductor."""
    return dict(backend.config) if backend_name(backend) == "inductor" else {}


def decomposing_backend() -> Any:
    """Return the backend that decomposes and differentiates as Inductor does, and runs eagerly."""
    from torch._dynamo import lookup_backend

    return lookup_backend("aot_eager_decomp_partition")


def compile_graph(
    module: Any, inputs: list[Any], options: dict[str, Any], table: dict[Any, Any]
) -> Any:
    """Give an ATen graph to Inductor, with no pattern or custom pass to change its ops."""
    from torch import _inductor

    passes = (name for name in _inductor.list_options() if re.search("_custom_.*pass$", name))
    plain = dict.fromkeys(passes) | {"pattern_matcher": False, "freezing": False}
    with mock.patch.dict(lowerings(), table):
        return _inductor.compile(module, inputs, options | plain)


def is_alias(value: Any, tensors: Sequence[torch.Tensor]) -> bool:
    shares = vars(torch._C)["_is_alias_of"]
    return isinstance(value, torch.Tensor) and any(shares(value, each) for each in tensors)


def is_random(target: Any) -> bool:
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    return is_tagged or str(target).startswith("prims.inductor_rand")


@contextlib.contextmanager
def replacing_kernels(kernels: dict[str, Callable[..., Any]]) -> Iterator[None]:
    """Replace the CPU kernels of some ATen ops, for eager and compiled code alike."""
    from torch.library import _scoped_library

    with _scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It says that a kernel is replaced.
            for name, kernel in kernels.items():
                library.impl(name, kernel, "CPU")
        yield


@unless_moved("load Inductor ahead of a check")
def load_inductor() -> None:
    """Do the work that only a process's first compile does, so that no fork has to repeat it."""
    from torch._inductor import codecache, compile_fx, cpu_vec_isa  # noqa: F401

    codecache.torch_key()
    cpu_vec_isa.pick_vec_isa()


@unless_moved("restart Inductor's threads in a fork")
def forget_compile_threads() -> None:
    """Make Inductor start new threads to run the C++ compiler. A fork has none of the old ones."""
    if module := sys.modules.get("torch._inductor.async_compile"):
        module.AsyncCompile.pool.cache_clear()


@contextlib.contextmanager
def compiling_aside(same_random_numbers: bool) -> Iterator[None]:
    """Keep what is compiled in this block out of Dynamo's cache and the graph caches on disk."""
    with contextlib.ExitStack() as stack:
        with unless_moved("compile with eager's random numbers"):
            from torch._inductor import config

            if same_random_numbers:
                stack.enter_context(config.patch(fallback_random=True))
        with unless_moved(_SPARING_CACHES):
            from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
            from torch._inductor.codecache import FxGraphCache

            stack.enter_context(mock.patch.object(FxGraphCache, "_save_graph"))
            stack.enter_context(mock.patch.object(AOTAutogradCache, "save"))
        with unless_moved(_SPARING_CACHES):
            stack.enter_context(_restoring_dynamo())
        yield


@contextlib.contextmanager
def _restoring_dynamo() -> Iterator[None]:
    from torch._C._dynamo.eval_frame import reset_code
    from torch._dynamo import config, convert_frame, pgo

    old = {code: entry_guards(code) for code in compiled_codes()}
    ids = convert_frame.FRAME_COUNTER, convert_frame.FRAME_COMPILE_COUNTER.copy()
    # This holds the sizes that each function has seen, which decide what becomes dynamic.
    sizes = pgo._CODE_STATE
    pgo._CODE_STATE = copy.deepcopy(sizes)
    try:
        with config.patch(error_on_recompile=False):
            yield
    finally:
        pgo._CODE_STATE, convert_frame.FRAME_COUNTER = sizes, ids[0]
        convert_frame.FRAME_COMPILE_COUNTER.clear()
        convert_frame.FRAME_COMPILE_COUNTER.update(ids[1])
        with unless_moved(_SPARING_CACHES):
            for code in compiled_codes():
                if code not in old or (not old[code] and entry_guards(code)):
                    reset_code(code)
                for guards in entry_guards(code):
                    if not any(guards is each for each in old[code]):
                        drop_entry(guards, "It was compiled only to be checked.")


@contextlib.contextmanager
def compiling_whole(with_backward: bool) -> Iterator[None]:
    """Make each compile give all its stages at once, with no cache and not cut up for DDP."""
    from torch._dynamo import config
    from torch._functorch import config as autograd_config
    from torch._inductor import config as inductor_config

    with (
        # The user's own entries count towards this limit.
        config.patch(optimize_ddp=False, recompile_limit=2 * config.recompile_limit),
        inductor_config.patch(fx_graph_cache=False, fx_graph_remote_cache=False),
        autograd_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False),
        _compiling_backward(with_backward),
    ):
        yield


def _compiling_backward(at_once: bool) -> Any:
    """Have a backward graph compiled with its forward. In torch 2.9 that is only an argument."""
    from torch._functorch import aot_autograd, config

    setting: dict[str, Any] = {"force_non_lazy_backward_lowering": at_once}
    if all(hasattr(config, name) for name in setting):
        return config.patch(setting)
    prepare = partial(aot_autograd.prepare_aot_module_simplified, **setting)
    return mock.patch.object(aot_autograd, "prepare_aot_module_simplified", prepare)


@contextlib.contextmanager
def lowered(module: Any, inputs: Sequence[Any], table: dict[Any, Any]) -> Iterator[Any]:
    """Lower an ATen graph to Inductor's loops, which can be read inside this block."""
    from torch._inductor.graph import GraphLowering
    from torch._inductor.virtualized import V
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv
    from torch.fx.passes.fake_tensor_prop import FakeTensorProp

    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    fakes = [mode.from_tensor(each, static_shapes=True) for each in inputs]
    FakeTensorProp(module, mode).propagate_dont_convert_inputs(*fakes)
    with mock.patch.dict(lowerings(), table), V.set_fake_mode(mode):
        lowering = GraphLowering(module, fakes, mode.shape_env, is_inference=True)
        with V.set_graph_handler(lowering):
            lowering.run(*fakes)
            yield lowering


def index_symbol(name: str) -> Any:
    from torch._inductor.utils import sympy_index_symbol

    return sympy_index_symbol(name)


def run_loop(loop: Any, indexes: Sequence[Any], handler: Any) -> Any:
    """Call the function that gives one element of a loop, with a handler of its scalar ops."""
    from torch._inductor.virtualized import V

    with V.set_ops_handler(handler):
        value = loop.inner_fn(*indexes)
    return getattr(value, "value", value)
