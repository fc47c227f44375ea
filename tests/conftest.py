import os

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("oracle")
torch.set_num_threads(1)
# Inductor would spend ten seconds in each process trying out the processor's vector instructions.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")

_SHARE_LOWERINGS = {"test_delegation", "test_etrecord", "test_limits", "test_pte"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, and so a process. The notebooks share nothing."""
    for item in items:
        if (file := item.path.stem) != "test_notebooks":
            item.add_marker(
                pytest.mark.xdist_group("lowered" if file in _SHARE_LOWERINGS else file)
            )


def unavailable(reason):
    """On a developer's machine this skips. In CI nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def lower():
    """Lowers an ExportedProgram to XNNPACK."""
    try:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower
    except ImportError:
        unavailable("executorch is not installed")
    return lambda program: to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])


@pytest.fixture(scope="session")
def browser():
    from driving import launch
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        try:
            chromium = launch(playwright)
        except Error as error:
            unavailable(f"There is no Chromium, which `make test` installs: {error}")
        yield chromium
        chromium.close()
