"""Says why ExecuTorch cannot be imported: it is missing, or was built for another torch.

Its releases before 1.6 do not pin torch, so pip installs pairs that cannot work together. Those
fail deep inside an import, with a missing symbol or attribute that names neither version.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

from ...schema.errors import FxvizError, one_line

# The pair of constraints.txt.
TESTED = "torch==2.13.0 executorch==1.5.1"


@contextmanager
def importing(work: str) -> Iterator[None]:
    """Surrounds an import of ExecuTorch. `work` is what needs it, as a sentence's subject."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("executorch"):
            raise FxvizError(
                f"{work} needs the executorch package ({one_line(error)}). "
                'Run: pip install "fxviz[executorch]"'
            ) from error
        raise FxvizError(
            f"{work} needs ExecuTorch, and executorch {metadata.version('executorch')} cannot be "
            f"imported beside torch {metadata.version('torch')} ({one_line(error)}). Each release "
            f"of ExecuTorch is built for one release of torch. Run: pip install {TESTED}"
        ) from error
