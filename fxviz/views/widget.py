"""Implements the viewer in a notebook cell. `js/hosts/kernel.ts` is the browser's side."""

from __future__ import annotations

import functools
import os
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from typing import Any, TypeVar, overload

import anywidget
import ipywidgets
import msgspec
import traitlets
from IPython.display import publish_display_data

from ..format.archive import Archive, Chunks
from ..format.encode import encode
from ..model.change import follow
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.graph import Graph, Node
from . import messages
from .cells import AddedCallback, Lease, is_restoring, is_unattended
from .files import bundle, save
from .options import ViewOptions, opening_graph
from .output import callback_output, left_out, paths_that_fit, viewer_output

Callback = TypeVar("Callback", bound=Callable[[Node | None], object])


class Viewer(anywidget.AnyWidget):
    """An interactive picture of a Document. `fxviz.show` makes one, and a cell displays it.

    It follows the overlays and results that its Document gains later, and a saved notebook keeps
    them. It is a Jupyter widget, so it can be observed, or put in an `ipywidgets.VBox`.

    Args:
        document: The Document to show.
        options: The view to open with, which `fxviz.show` makes from its keywords.

    Attributes:
        graph: The name of the graph on show. Set it to a name, an index or a Graph, and the
            selection moves to the same nodes there.
        selected: The ids of the selected nodes. Set it to an id, a Node or a live node, to a list
            of them, or to None. The picture opens the groups round them.

    Raises:
        FxvizError: If the Document holds no graph, or if an option, `graph` or `selected` names
            something that it does not have. The view then stays as it was.

    Example:
        ```python
        view = fxviz.show(model, (x,))
        view.selected = "linear"
        view
        ```
    """

    graph: Any = traitlets.Any(help="The name of the graph on show.").tag(sync=True)
    selected: Any = traitlets.Any(help="The ids of the selected nodes.").tag(sync=True)

    _esm = traitlets.Unicode().tag(sync=True)
    # `messages.Traits` says what each of these holds.
    _id = traitlets.Unicode().tag(sync=True)
    _archive = traitlets.Bytes().tag(sync=True)
    _update = traitlets.Bytes().tag(sync=True)
    _options = traitlets.Dict().tag(sync=True)
    _fragment = traitlets.Unicode().tag(sync=True)
    _note = traitlets.Unicode().tag(sync=True)
    _log = traitlets.Unicode().tag(sync=True)
    _output_id = traitlets.Unicode().tag(sync=True)

    _lease: Lease | None = None

    def __init__(self, document: Contents, options: ViewOptions) -> None:
        self._document = document
        self._view = options.resolved(document)
        self._callbacks: list[AddedCallback] = []
        self._output: ipywidgets.Output | None = None
        self._from_browser = self._is_calling_back = False
        self._announced: Node | None = None
        self._unattended = is_unattended()
        self._selection_graph = self._view.stage or opening_graph(document).name
        # A trace can hold thousands of graphs, so only some of its compiles are read and sent.
        self._paths = (
            {document.find_graph(self._selection_graph).path} if document.outline else None
        )
        self._begin()
        super().__init__(
            model_id=self._id,
            graph=self._selection_graph,
            selected=[],
            _esm=bundle("widget.js"),
            _options=msgspec.to_builtins(self._view),
        )
        self.on_msg(self._answer)

    @property
    def document(self) -> Any:
        """The Document on show.

        Example:
            ```python
            view.document.add_overlay("latency", {"linear": 0.41}, unit="ms")
            ```
        """
        return self._document

    @overload
    def on_select(
        self, callback: Callback, *, only: bool = False, remove: bool = False
    ) -> Callback: ...

    @overload
    def on_select(self, *, only: bool) -> Callable[[Callback], Callback]: ...

    def on_select(self, callback: Any = None, *, only: bool = False, remove: bool = False) -> Any:
        """Add a function to call when the selection changes, or remove one.

        What it prints, displays or raises appears under the viewer. Running a cell again replaces
        the callback of the same name that the cell added before.

        Args:
            callback: It is given the Node last selected, or None.
            only: Remove every other callback.
            remove: Remove this callback. If it was never added, nothing happens.

        Returns:
            The callback, so that this works as a decorator. With `only` alone, a decorator.

        Raises:
            FxvizError: If the callback cannot be called, or both `only` and `remove` are set.

        Example:
            ```python
            @view.on_select(only=True)
            def report(node):
                print(node)


            view.on_select(report, remove=True)
            ```
        """
        if only and remove:
            raise FxvizError("on_select() cannot both set and remove a callback. Pass one of them.")
        if callback is None and only:
            return functools.partial(self.on_select, only=True)
        if not callable(callback):
            raise FxvizError(f"on_select() needs a function, not a {type(callback).__name__}.")
        if remove:
            self._callbacks = [other for other in self._callbacks if other.function != callback]
        else:
            added = AddedCallback(callback)
            kept = (other for other in self._callbacks if not (only or added.replaces(other)))
            self._callbacks = [*kept, added]
        return callback

    def save(self, path: str | os.PathLike[str], *, source: bool = True) -> None:
        """Write the Document to a file. A page or an SVG has this viewer's current view.

        Args:
            path: Where to write. Its suffix is `.html`, `.fxviz`, `.svg` or `.dot`.
            source: Whether to keep source lines, paths, strings and messages, or only structure.

        Raises:
            FxvizError: If the suffix is another, or writing fails. An old file then stays whole.

        Example:
            ```python
            view.selected = "linear"
            view.save("model.html", source=False)
            ```
        """
        save(self._document, path, self._current_view(), source)

    def close(self) -> None:
        """Take the viewer off the page and out of the notebook, and stop following its Document.

        Displaying it again opens it again.

        Example:
            ```python
            view.close()
            ```
        """
        self.send(msgspec.to_builtins(messages.Closed()))
        if self._lease is not None and self._published is not None:
            for display_id in filter(None, (self._id, self._output_id)):
                where = {"display_id": display_id}
                publish_display_data({"text/plain": ""}, transient=where, update=True)
        self._disconnect()

    def open(self) -> None:
        """Connect to the page. ipywidgets calls this, and so does displaying the viewer."""
        if self._lease is None:
            self._begin()
        # nbconvert prefers a widget whose state it has seen, and draws that with code from a CDN.
        if not self._unattended:
            self._connect()

    @property
    def model_id(self) -> Any:
        """The id by which another widget refers to this one. Asking for it connects the viewer."""
        # A box may still hold a closed viewer. A new widget would break the restoring of all.
        if self.comm is None and not is_restoring():
            self._connect()
        return self._id

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """Take in what the user did on the page. ipywidgets calls this."""
        self._from_browser = True
        try:
            super().set_state(sync_data)
        finally:
            self._from_browser = False

    def __repr__(self) -> str:
        return f"<Viewer of {self._document!r}>"

    def __del__(self) -> None:
        if self._lease is not None:
            self._lease.abandon()

    def _begin(self) -> Lease:
        """Encode the Document for a new widget, and follow it from now on."""
        self._latest = encode(self._document, self._paths)
        self._first = self._latest.to_bytes()
        # The chunks that every archive so far has held, which an update need not repeat.
        self._common = set(self._latest.chunks)
        # The archive that the cells' outputs hold, once there are outputs that can be rewritten.
        self._published: Archive | None = None
        self._view_is_published = True
        self._id = self._model_id = uuid.uuid4().hex
        # Under a Jupyter server our own renderer reads the cell's output. Any other view asks.
        served = "JPY_SESSION_NAME" in os.environ and not self._unattended
        self._archive, self._update = b"" if served else self._first, b""
        self._lease = Lease(self)
        self._document.watchers.append(self._send_update)
        return self._lease

    def _connect(self) -> None:
        lease = self._lease or self._begin()
        if self.comm is None:
            # A picture has no width of its own, and would shrink to nothing in an HBox.
            self.layout.width = self.layout.width or "100%"
            self.layout.open()
            super().open()
            lease.take_over(self, self._first)

    def _disconnect(self) -> None:
        if self._lease is None:
            return
        self._document.watchers.remove(self._send_update)
        if self._output is not None:
            self._output.layout.close()
            self._output.close()
        super().close()
        # ipywidgets 7 and 8 each hide one of these on closing, but a viewer can be displayed again.
        for method in ("_ipython_display_", "_repr_mimebundle_"):
            self.__dict__.pop(method, None)
        self._lease.end()
        self._lease = self._output = None
        self._output_id = ""

    def _current_view(self) -> ViewOptions:
        state = {"stage": self.graph, "selected": self.selected, "fragment": self._fragment}
        return msgspec.structs.replace(self._view, **state)

    def _as_output(self) -> dict[str, Any]:
        view, archive = self._current_view(), self._latest
        return viewer_output(self._id, self._document, archive, view, self._note, self._unattended)

    def _metadata(self) -> dict[str, Any]:
        """Colab finds its widget manager through anywidget's metadata."""
        # With ipywidgets 7, anywidget 0.9.0 has none.
        bundle = getattr(super(), "_repr_mimebundle_", None)
        theirs = bundle() if bundle and self.comm is not None else None
        return theirs[1] if theirs else {}

    def _claim(self, keep: bool) -> None:
        (self._lease or self._begin()).renew(keep)
        self.open()

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        self._claim(keep=False)
        self._add_compiles()
        return self._as_output(), self._metadata()

    def _ipython_display_(self) -> None:
        self._display(keep=True)
        # Without an Output, what a callback prints in answer to a click reaches no cell.
        if not self._unattended:
            self._output = self._output or ipywidgets.Output()
            self._output_id = self._output.model_id
            where = {"display_id": self._output_id}
            publish_display_data(callback_output(self._id, self._output_id), transient=where)

    def _display(self, keep: bool = False) -> None:
        """Show it in an output that can be rewritten. With `keep`, that output keeps it alive."""
        self._claim(keep)
        self._publish(update=False)
        # The first picture does not wait for the other compiles to be read.
        self._add_compiles()
        self._refresh_outputs()

    def _publish(self, update: bool) -> None:
        self._published, self._view_is_published = self._latest, True
        where = {"display_id": self._id}
        publish_display_data(self._as_output(), self._metadata(), transient=where, update=update)

    def _refresh_outputs(self) -> None:
        is_current = self._published is self._latest and self._view_is_published
        if self._published is not None and not is_current:
            self._publish(update=True)

    @traitlets.observe("graph", "selected", "_fragment")
    def _view_changed(self, _: Any) -> None:
        # Our extension stores what the user does by hand. A page without it has had `_archive`.
        if not self._from_browser or self._archive:
            self._view_is_published = False

    def _add_compiles(self) -> None:
        if self._paths is not None:
            self._paths = paths_that_fit(self._document, self._paths)
            self._send_update()

    def _send_update(self) -> None:
        latest = self._latest = encode(self._document, self._paths)
        self._common &= latest.chunks.keys()
        fresh = Chunks({k: v for k, v in latest.chunks.items() if k not in self._common})
        with self.hold_sync():
            self._note = left_out(self._document, self._paths) if self._paths else ""
            self._update = Archive(latest.manifest, fresh).to_bytes()

    def _answer(self, _: Any, content: object, __: Any) -> None:
        try:
            request = msgspec.convert(content, messages.Request)
        except msgspec.ValidationError:
            return  # It is anywidget's own, or comes from another version of the extension.
        match request:
            case messages.SendArchive():
                self._archive = self._first
            case messages.SendGraph(index):
                self._provide(self._document.find_graph(index))
            case messages.SendEverything():
                whole = encode(self._document).to_bytes()
                self.send(msgspec.to_builtins(messages.Everything()), [whole])

    def _provide(self, graph: Graph) -> None:
        if self._paths is not None and graph.path not in self._paths:
            self._paths.add(graph.path)
            self._send_update()

    @traitlets.validate("graph")
    def _check_graph(self, proposal: Any) -> str:
        return self._document.find_graph(proposal.value).name

    @traitlets.validate("selected")
    def _check_selected(self, proposal: Any) -> list[str]:
        value, graph = proposal.value, self._document.find_graph(self.graph)
        several = isinstance(value, Iterable) and not isinstance(value, str)
        items = value if several else [] if value is None else [value]
        ids = [graph.find(item).id for item in items]
        self._selection_graph = graph.name
        return ids

    @traitlets.observe("graph", "selected")
    def _selection_changed(self, _: Any) -> None:
        graph = self._document.find_graph(self.graph)
        self._provide(graph)
        if self._selection_graph != graph.name:
            earlier = self._document.find_graph(self._selection_graph)
            self._selection_graph = graph.name
            if not self._from_browser:
                self.selected = follow(self.selected, earlier, graph)
        node = graph.by_id.get(self.selected[-1]) if self.selected else None
        if node is not self._announced:
            self._announced = node
            if self._is_calling_back:
                # A callback moved the selection, and what it has printed so far must stay.
                self._call_back(node)
            elif self._callbacks:
                self._is_calling_back = True
                try:
                    with self._under_the_viewer():
                        self._call_back(node)
                finally:
                    self._is_calling_back = False

    def _call_back(self, node: Node | None) -> None:
        for callback in self._callbacks[:]:
            try:
                callback.function(node)
            except Exception as error:
                theirs = error.__traceback__ and error.__traceback__.tb_next
                traceback.print_exception(type(error), error, theirs)

    @contextmanager
    def _under_the_viewer(self) -> Iterator[None]:
        if self._output is not None:
            self._output.clear_output()
            with self._output:
                yield
        elif self._from_browser:
            with redirect_stdout(text := StringIO()), redirect_stderr(text):
                yield
            self._log = text.getvalue()
        else:
            yield
