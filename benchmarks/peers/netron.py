"""Netron's web app, as its Python package ships it, reads the .pt2 file in the browser."""

from .. import workloads
from ..places import peer_packages
from ..sites import Site

NAME = "Netron"


def site(workload: str) -> Site:
    files = (("/model.pt2", workloads.archive(workload)),)
    folder = peer_packages() / "netron"
    return Site(f"{NAME}, {workload}", ("netron",), files, folder, "/?url=model.pt2")
