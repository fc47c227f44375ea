"""TorchLens records one call. Only that is timed: its drawing, by Graphviz, would come on top."""

from .. import workloads
from ..figures import seconds

NAME = "TorchLens"


def capture_seconds(workload: str) -> float:
    import torchlens

    model, inputs = workloads.model(workload)
    return seconds(lambda: torchlens.trace(model, list(inputs)))
