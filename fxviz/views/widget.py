"""The viewer in a notebook cell. `js/hosts/widget.ts` is its other half."""

from __future__ import annotations

import base64
import os
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO
from typing import Any, TypeVar

import anywidget
import ipywidgets
import msgspec
import traitlets

from ..schema.codec.archive import Archive, Chunks
from ..schema.codec.encode import encode
from ..schema.contents import Contents
from ..schema.errors import FxvizError
from ..schema.graph import Graph, Node
from ..schema.history import follow
from .bundle import bundle
from .files import save
from .options import ViewOptions, opening_graph
from .svg import draw

Callback = TypeVar("Callback", bound=Callable[[Node | None], object])

_MIME = "application/vnd.fxviz+json"
# A picture that takes longer than this is left out, so that it never holds up a cell.
_PICTURE_SECONDS = 0.3


class Viewer(anywidget.AnyWidget):
    """An interactive picture of a Document. `fxviz.show` makes one."""

    graph: Any = traitlets.Any(help="The name of the graph on show.").tag(sync=True)
    selected: Any = traitlets.Any(help="The ids of the selected nodes.").tag(sync=True)

    _esm = traitlets.Unicode().tag(sync=True)
    # The widget's `model_id`, which anywidget does not show to a module.
    _id = traitlets.Unicode().tag(sync=True)
    _archive = traitlets.Bytes().tag(sync=True)
    # The latest manifest, with the chunks that `_archive` lacks.
    _update = traitlets.Bytes().tag(sync=True)
    _options = traitlets.Dict().tag(sync=True)
    _fragment = traitlets.Unicode().tag(sync=True)
    # What callbacks printed, for hosts that show the widget without its Output.
    _log = traitlets.Unicode().tag(sync=True)

    def __init__(self, document: Contents, options: ViewOptions) -> None:
        self._document = document
        self._view = options.resolved(document)
        self._callbacks: list[Callable[[Node | None], object]] = []
        self._output: ipywidgets.Output | None = None
        self._from_browser = False
        self._announced: Node | None = None
        self._selection_graph = self._view.stage or opening_graph(document).name
        # A trace can hold thousands of graphs, so each compile is sent once it is opened.
        self._paths = (
            {document.find_graph(self._selection_graph).path} if document.outline else None
        )
        self._sent = encode(document, self._paths)
        identity = uuid.uuid4().hex
        super().__init__(
            model_id=identity,
            graph=self._selection_graph,
            selected=[],
            _esm=bundle("widget.js"),
            _id=identity,
            # Under a Jupyter server our own renderer is there, and reads the cell's output.
            # Any other view asks for the document.
            _archive=b"" if "JPY_SESSION_NAME" in os.environ else self._sent.to_bytes(),
            _options=msgspec.to_builtins(self._view),
        )
        document.watchers.append(self._send_update)
        self.on_msg(self._answer)

    @property
    def document(self) -> Any:
        """The Document on show."""
        return self._document

    def on_select(self, callback: Callback) -> Callback:
        """Call `callback` with the Node last selected, or None. It works as a decorator too.

        What it prints, displays or raises appears under the viewer.
        """
        if not callable(callback):
            raise FxvizError(f"on_select() needs a function, not a {type(callback).__name__}.")
        self._callbacks.append(callback)
        return callback

    def save(self, path: str | os.PathLike[str], *, source: bool = True) -> None:
        """Like `Document.save`, but a page opens at this viewer's current view."""
        save(self._document, path, self._current_view(), source)

    def _current_view(self) -> ViewOptions:
        state = {"stage": self.graph, "selected": self.selected, "fragment": self._fragment}
        return msgspec.structs.replace(self._view, **state)

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The widget; the document, for when there is no kernel; and a picture and words."""
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        archive = encode(self._document, self._paths) if self._update else self._sent
        view, text = self._current_view(), base64.b64encode(archive.to_bytes()).decode()
        data[_MIME] = {"id": self._id, "options": msgspec.to_builtins(view), "archive": text}
        changes = [str(change) for change in self._document.changes[:5] if change.linked]
        data["text/plain"] = "\n".join([repr(self._document), *changes])
        with suppress(FxvizError):
            data["image/svg+xml"] = draw(archive, view, (800, 600), 900, _PICTURE_SECONDS)
        return data, metadata

    def close(self) -> None:
        watchers = getattr(getattr(self, "_document", None), "watchers", [])
        if self._send_update in watchers:
            watchers.remove(self._send_update)
        if output := getattr(self, "_output", None):
            output.close()
        if getattr(self, "comm", None) is not None:
            self.send({"closed": True})
        super().close()

    def set_state(self, sync_data: dict[str, Any]) -> None:
        self._from_browser = True
        try:
            super().set_state(sync_data)
        finally:
            self._from_browser = False

    def _ipython_display_(self) -> None:
        from IPython.display import display

        # Without an Output, what a callback prints in answer to a click reaches no cell.
        self._output = self._output or ipywidgets.Output()
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
        display(self._output)  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:
        return f"<Viewer of {self._document!r}>"

    def _send_update(self) -> None:
        latest = encode(self._document, self._paths)
        fresh = Chunks({k: v for k, v in latest.chunks.items() if k not in self._sent.chunks})
        self._update = Archive(latest.manifest, fresh).to_bytes()

    def _answer(self, _: Any, message: dict[str, Any], __: Any) -> None:
        if "graph" in message:
            self._provide(self._document.find_graph(message["graph"]))
        else:
            self._archive = self._sent.to_bytes()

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
            if self._callbacks:
                with self._under_the_viewer():
                    self._call_back(node)

    def _call_back(self, node: Node | None) -> None:
        for callback in self._callbacks[:]:
            try:
                callback(node)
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
