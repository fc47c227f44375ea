"""Model Explorer's web app, given the answers of its server as files made in advance.

Its own server asks the network for a newer version, and converts the graph to JSON on each
request. Neither happens here.
"""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .. import workloads
from ..figures import Limits, median_times
from ..places import cached, peer_packages
from ..processes import call_peer
from ..sites import Site

NAME = "Model Explorer"


def site(workload: str, expand: bool = False) -> Site:
    graphs = cached(f"model-explorer-{workload}.json")
    if not graphs.exists():
        call_peer(convert, workloads.archive(workload), graphs)
    extensions, version = cached("extensions.json"), cached("version.json")
    loader = {"id": "builtin_json", "type": "adapter", "name": "JSON", "fileExts": ["json"]}
    extensions.write_text(json.dumps([loader]))
    version.write_text('{"version": ""}')
    files = (
        ("/api/v1/load_graphs_json", graphs),
        ("/api/v1/get_extensions", extensions),
        ("/api/v1/check_new_version", version),
    )
    probes = ("model_explorer", "model_explorer_expand") if expand else ("model_explorer",)
    data = quote(json.dumps({"models": [{"url": "graphs://model/0"}]}))
    folder = peer_packages() / "model_explorer" / "web_app"
    return Site(f"{NAME}, {workload}", probes, files, folder, f"/?data={data}")


def _adapt(program: Any) -> Any:
    from model_explorer.config import ModelExplorerConfig

    config = ModelExplorerConfig().add_model_from_pytorch("model", program)
    return config.get_model_explorer_graphs(0)


def _to_bytes(program: Any) -> bytes:
    from model_explorer.utils import convert_adapter_response

    return json.dumps(convert_adapter_response(_adapt(program))).encode()


def convert(archive: str, path: str) -> None:
    import torch

    Path(path).write_bytes(_to_bytes(torch.export.load(archive)))


def conversion_seconds(workload: str, runs: int) -> tuple[float, float]:
    """For the adapter alone, and for all the way to the JSON that its server sends."""
    program = workloads.program(workload)
    works = [lambda: _adapt(program), lambda: _to_bytes(program)]
    adapter, whole = median_times(works, Limits(runs))
    return adapter.value, whole.value
