import contextlib
import os
import re
import sys
from importlib import metadata
from unittest import mock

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
# Tests that crash need their forks, whichever test was the first to differentiate.
torch.zeros((), requires_grad=True).backward()
# Inductor would spend ten seconds in each process trying out the processor's vector instructions.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
# Two workers fill both cores, so the processes that they start get one thread too.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# `make hosts` names this folder, whose tests need environments of their own.
collect_ignore = ["hosts"]

_SHARE_LOWERINGS = {"test_delegation", "test_etrecord", "test_limits", "test_pte", "test_size"}
_SLOW_FIXTURES = {"browser", "lower"}
_HAS_EXECUTORCH = any(metadata.distributions(name="executorch"))
_NEEDS_EXECUTORCH = re.compile(r"ModuleNotFoundError: .{0,20}\b(executorch|torchao)\b")

if not _HAS_EXECUTORCH:  # The folder tests/executorch would be imported in its place.
    sys.modules["executorch"] = None
# Norse 1.1 scripts some functions as it is imported. They work as well without.
if not hasattr(torch.jit, "script"):
    unscripted = mock.patch.object(torch.jit, "script", lambda function: function, create=True)
    with unscripted, contextlib.suppress(ModuleNotFoundError):
        import norse.torch  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not _SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
        # A file's tests share fixtures, and so a process. Some files share theirs with others.
        group = "lowered" if item.path.stem in _SHARE_LOWERINGS else item.path.stem
        item.add_marker(pytest.mark.xdist_group("lab" if "lab" in item.fixturenames else group))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _settle_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _settle_skip((yield))


def _settle_skip(report):
    """A developer may lack the corpus, a browser or an extra. CI must have them all."""
    is_lacking = report.failed and not _HAS_EXECUTORCH
    if is_lacking and _NEEDS_EXECUTORCH.search(report.longreprtext + report.capstderr):
        report.outcome = "skipped"
        report.longrepr = (report.fspath, 0, "executorch is not installed")
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _list_composite_ops_once_per_search():
    """Remove repeated work from each decomposition and lowering, with no change in its result.

    When torch searches the namespaces for composite ops, it loads all of the dispatcher's again
    for each namespace. No op is registered during a search, so the first time is enough.
    """
    from torch._export import utils

    search = utils._collect_all_valid_cia_ops_for_namespace

    def search_without_reloading(namespace):
        with pytest.MonkeyPatch.context() as patch:
            if namespace.name not in ("aten", next(name for name in torch.ops if name != "aten")):
                patch.setattr(utils, "_materialize_cpp_cia_ops", lambda: None)
            return search(namespace)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(utils, search.__name__, search_without_reloading)
        yield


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
        pytest.skip("executorch is not installed")
    return lambda program: to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])


@pytest.fixture(scope="session")
def browser():
    from driving import launch
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        try:
            chromium = launch(playwright)
        except Error as error:
            pytest.skip(f"There is no Chromium, which `make test` installs: {error}")
        yield chromium
        chromium.close()
