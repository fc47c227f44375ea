"""Makes torch compile what a recorded block calls, and leaves its caches as a plain run would.

A cache hit runs no pass and logs few stages. There are two kinds of cache to get past:

- The graph caches of AOTAutograd and Inductor. Lookups find nothing, and torch then stores what it
  compiled under the usual key.
- Dynamo's entries on each code object. One that is older than the block is dropped at the moment
  when a call would use it. The other entries stay, since all the instances of a module share one
  code object, and so do all of torch's own modules.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType
from typing import Any

from ...recording import patched
from ...recording.listener import Listener
from ...recording.patching import around_call
from .. import compat

_DROPPED = "It was compiled again so that its stages could be recorded."


@contextlib.contextmanager
def compiling_again(listener: Listener) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for method in patched.CACHE_CANDIDATES:
            stack.enter_context(around_call(method, listener, _find_nothing))
        with listener.reporting():
            for code in compat.compiled_codes():
                stack.enter_context(_dropping_old_entries(code, listener))
        yield


@contextlib.contextmanager
def with_provenance(listener: Listener) -> Iterator[None]:
    """Turn Inductor's maps on, but keep that setting out of the cache keys."""
    users_level = compat.provenance_level()

    def make_key(call: Callable[[], Any], /, *args: Any, **kwargs: Any) -> None:
        with compat.at_provenance_level(users_level):
            call()

    with compat.at_provenance_level(1), around_call(patched.CACHE_KEY, listener, make_key):
        yield


def _find_nothing(call: Callable[[], Any], /, *args: Any, **kwargs: Any) -> None:
    call().close()  # A closed generator yields nothing.


def _dropping_old_entries(
    code: CodeType, listener: Listener
) -> contextlib.AbstractContextManager[None]:
    old = weakref.WeakSet(compat.entry_guards(code))
    if not old:
        return contextlib.nullcontext()
    compat.allow_compiles(code)
    return compat.before_lookup(code, partial(_drop, code, old, threading.get_ident(), listener))


def _drop(
    code: CodeType,
    old: weakref.WeakSet[Any],
    thread: int,
    listener: Listener,
    variables: dict[str, Any],
) -> None:
    if threading.get_ident() == thread and old:
        with listener.reporting():
            entries = compat.entry_guards(code)
            for guards in entries if compat.may_recompile(len(entries)) else ():
                if guards in old and guards.check(variables):
                    compat.drop_entry(guards, _DROPPED)
