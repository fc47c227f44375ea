"""Decides how long a viewer's widget lives, so that old viewers do not keep models in memory.

ipywidgets holds each widget until it is closed, and a Viewer holds its Document, which holds the
model. So a `Lease` makes the references of ipywidgets weak. A Viewer then lives as long as the user
holds it or its Document, or a cell shows it for its own sake.

IPython's `Out` holds every result, so that alone would end few of them. A lease also notes each
cell that made or showed its viewer, and closes the widget once they have all been run again.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from IPython.core.getipython import get_ipython
from ipywidgets.widgets import widget

# Every open widget, by its id. ipywidgets 8 moved it, and warns of a use of its old name.
_instances: dict[str, Any] = (
    widget._instances if hasattr(widget, "_instances") else widget.Widget.widgets
)
_leases: list[Lease] = []


class LeasedViewer(Protocol):
    """What a Lease needs of a Viewer."""

    _id: Any
    comm: Any
    layout: Any

    def get_state(self) -> dict[str, Any]: ...
    def _handle_msg(self, msg: dict[str, Any]) -> None: ...
    def _refresh_outputs(self) -> None: ...
    def _disconnect(self) -> None: ...


def _request() -> dict[str, Any]:
    """Return the message that the kernel is handling, or {} outside a kernel."""
    shell: Any = get_ipython()  # type: ignore[no-untyped-call]
    return shell.get_parent() if hasattr(shell, "get_parent") else {}


def current_run() -> tuple[str | None, str | None]:
    """Return the id of the running cell, which not every host sends, and the id of this run."""
    request = _request()
    return request.get("metadata", {}).get("cellId"), request.get("header", {}).get("msg_id")


def is_restoring() -> bool:
    """Return whether the kernel is telling a page that was just loaded the state of its widgets."""
    data = _request().get("content", {}).get("data")
    return isinstance(data, dict) and data.get("method") in ("request_state", "request_states")


def is_unattended() -> bool:
    """Return whether the notebook runs with no browser, as under nbconvert or papermill."""
    # Voilà runs a notebook in the same way, but its page joins the kernel afterwards.
    served = os.environ.get("SERVER_SOFTWARE", "").startswith("voila")
    return _request().get("content", {}).get("allow_stdin") is False and not served


@dataclass
class AddedCallback:
    """A callback, with the cell and the run of it that added the callback."""

    function: Callable[[Any], object]
    added_in: tuple[str | None, str | None] = field(default_factory=current_run)

    def replaces(self, earlier: AddedCallback) -> bool:
        """Return whether this is the same callback, added by a later run of the same cell."""
        (cell, run), (earlier_cell, earlier_run) = self.added_in, earlier.added_in
        if cell != earlier_cell or run == earlier_run or self._name != earlier._name:
            return False
        # Where the host names no cell, only a function that the user defined again is a sign.
        return cell is not None or (self._name.isidentifier() and not is_unattended())

    @property
    def _name(self) -> str:
        return getattr(self.function, "__qualname__", repr(type(self.function)))


class Lease:
    """Holds a Viewer's connection to the kernel, and outlives a Viewer that has been freed."""

    def __init__(self, viewer: LeasedViewer) -> None:
        self._viewer = weakref.ref(viewer)
        self._id = viewer._id
        self._kept: LeasedViewer | None = None
        self._comm: Any = None
        # A widget's layout is a widget too, which ipywidgets does not close with it.
        self._layout: Any = None
        self._first_state: dict[str, Any] = {}
        self._runs: dict[str | None, str | None] = {}
        if _request():
            events = get_ipython().events  # type: ignore[no-untyped-call, union-attr]
            if _after_cell not in events.callbacks["post_run_cell"]:
                events.register("post_run_cell", _after_cell)
            _leases.append(self)
            self.renew()

    def renew(self, keep: bool = False) -> None:
        """Record that the running cell uses the viewer. With `keep`, also keep it alive."""
        cell, run = current_run()
        self._runs[cell] = run
        if keep:
            self._kept = self._viewer()

    def take_over(self, viewer: LeasedViewer, archive: bytes) -> None:
        """Make ipywidgets' references to the viewer weak, once its comm has been opened."""
        self._comm, self._layout = viewer.comm, viewer.layout
        self._first_state = viewer.get_state() | {"_archive": archive}
        _instances[self._id] = weakref.proxy(viewer)
        self._comm.on_msg(self._pass_on)

    def _pass_on(self, message: dict[str, Any]) -> None:
        data = message["content"]["data"]
        if (viewer := self._viewer()) is not None:
            viewer._handle_msg(message)
        elif data.get("content") == {"type": "archive"}:
            # A Document that was displayed and dropped can be gone before its page has loaded.
            self._send({"_archive": self._first_state["_archive"]})
        elif data.get("method") == "request_state":
            # A page that asks each comm for its state restores no widget until all have answered.
            self._send(self._first_state)

    def _send(self, state: dict[str, Any]) -> None:
        state, paths, buffers = widget._remove_buffers(state)
        update = {"method": "update", "state": state, "buffer_paths": paths}
        self._comm.send(update, buffers=buffers)

    def abandon(self) -> None:
        """Forget a freed viewer. In a kernel its comm stays open, or its picture would vanish."""
        _instances.pop(self._id, None)
        if self not in _leases:
            self.end()

    def end(self) -> None:
        """Let go of the viewer and its comm."""
        if self in _leases:
            _leases.remove(self)
        if self._comm is not None:
            self._comm.close()
            self._layout.close()
        self._kept = self._comm = self._layout = None

    def _after(self, cell: str | None, run: str | None) -> None:
        if cell is not None and self._runs.get(cell, run) != run:
            del self._runs[cell]
        viewer = self._viewer()
        if viewer is None:
            if not self._runs:
                self.end()
        elif self._runs or _is_in_a_box(viewer):
            viewer._refresh_outputs()
        else:
            viewer._disconnect()


def _is_in_a_box(viewer: LeasedViewer) -> bool:
    children = (getattr(each, "children", None) for each in list(_instances.values()))
    return any(isinstance(each, list | tuple) and viewer in each for each in children)


def _after_cell(_: object) -> None:
    for lease in _leases[:]:
        lease._after(*current_run())
