"""Two ways to send another library's calls through a function of ours, and to undo that.

`through` is given the original callable, and then the call's arguments.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

Undo = Callable[[], None]
# The file that a redirected function's frame names.
FORWARDER = "<fxviz>"


def redirect_attribute(owner: Any, name: str, through: Callable[..., Any]) -> Undo:
    """Replaces a method of a class, or an attribute of an object."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        return through(original, *args, **kwargs)

    own = vars(owner).get(name)
    is_bound = isinstance(inspect.getattr_static(owner, name, None), staticmethod | classmethod)
    setattr(owner, name, staticmethod(redirected) if is_bound else redirected)
    if own is None:
        return functools.partial(delattr, owner, name)
    return functools.partial(setattr, owner, name, own)


def redirect_function(function: FunctionType, through: Callable[..., Any]) -> Undo:
    """Replaces a function's code, and leaves the function where it is.

    After `from executorch.exir import to_edge`, a script has its own name for the function. A new
    attribute of the module would miss a name taken earlier, and stay behind in one taken later.
    """
    code, defaults, attributes = function.__code__, function.__kwdefaults__, vars(function)
    original = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__, original.__dict__ = defaults, attributes
    # Another thread may call at any moment, so each state on the way must work.
    function.__dict__ = {**attributes, "__wrapped__": original}
    function.__kwdefaults__ = {**(defaults or {}), "_fxviz": functools.partial(through, original)}
    function.__code__ = _forwarding_code(len(code.co_freevars)).replace(co_name=code.co_name)

    def undo() -> None:
        function.__code__ = code
        function.__kwdefaults__, function.__dict__ = defaults, attributes

    return undo


@functools.cache
def _forwarding_code(cells: int) -> CodeType:
    """A function takes only code that has as many free variables as its closure has cells."""
    names = "".join(f"cell{index}, " for index in range(cells))
    body = f"_fxviz(*args, **kwargs) if _fxviz else ({names})"
    code = compile(f"lambda {names}: lambda *args, _fxviz, **kwargs: {body}", FORWARDER, "eval")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code
