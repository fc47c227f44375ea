"""Defines what passes between a Viewer in the kernel and its page.

`make schema` generates `js/hosts/messages.ts` from these records. Lasting state is a trait, so that
a reloaded page gets it again. One-off events are messages.
"""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

_Bytes = Annotated[bytes, Meta(extra_json_schema={"tsType": "DataView"})]
_Options = Annotated[
    dict[str, Any], Meta(extra_json_schema={"tsType": 'import("../state/view").Options'})
]
_Output = Annotated[
    dict[str, Any], Meta(extra_json_schema={"tsType": 'import("@jupyterlab/nbformat").IOutput'})
]


class Traits(Struct):
    """The widget's state. The page sets `graph`, `selected` and `_fragment`, and reads the rest."""

    graph: str
    selected: list[str]
    _fragment: str
    # The widget's `model_id`, which anywidget does not show to a module.
    _id: str
    # The first archive. It is empty while the page is expected to read it from the cell's output.
    _archive: _Bytes
    # The latest manifest, with the chunks that an earlier archive may lack.
    _update: _Bytes
    _options: _Options
    # What a saved notebook would leave out, in words.
    _note: str
    # What callbacks printed, for hosts that show the widget without its Output.
    _log: str
    # The `model_id` of the Output widget that callbacks print to, if there is one.
    _output_id: str


class SendArchive(Struct, tag="archive"):
    """The page asks for `_archive`, since it cannot read the cell's output."""


class SendGraph(Struct, tag="graph"):
    """The page asks for an `_update` with a graph that was left out, by its index."""

    graph: int


class SendEverything(Struct, tag="everything"):
    """The page asks for every graph, to save them. The answer is `Everything`."""


class Everything(Struct, tag="everything"):
    """The kernel sends an archive of every graph, as the message's one buffer."""


class Closed(Struct, tag="closed"):
    """The kernel says that the user closed the viewer."""


class CellOutput(Struct):
    """What a notebook stores for a viewer. Stored notebooks must open, so only add to it."""

    id: str
    options: _Options
    # The bytes of a `.fxviz` file, in base64.
    archive: str
    note: str = ""
    # What callbacks printed while the viewer was inside another widget.
    log: str = ""


class WidgetOutput(Struct, omit_defaults=True):
    """What a notebook stores for the Output widget under a viewer, or for a widget round one."""

    # The viewer's id, and the other widget's.
    id: str
    output: str
    # The outputs to show when the widget has no kernel. Only the page writes them.
    stored: list[_Output] = []


Request = SendArchive | SendGraph | SendEverything
Reply = Everything | Closed


class Protocol(Struct):
    """The messages in each direction, and the other records that the page reads."""

    request: Request
    reply: Reply
    traits: Traits
    cell: CellOutput
    widget: WidgetOutput


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of every record here."""
    return msgspec.json.schema(tuple[Protocol])
