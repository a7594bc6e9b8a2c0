"""Fixtures and rules that hold for every test.

Each test runs in an empty folder, and fails if it leaves a process behind or skips, unless it needs
a GPU. A test that takes `warm_start` or `run` has two cases, one for each way of starting workers.
pyproject.toml describes the marks.
"""

import functools
import os

import pytest
from support import sweeps
from support.browser import browse  # noqa: F401
from support.hostile import hostile, text  # noqa: F401
from support.processes import isolated


@pytest.fixture(autouse=True)
def no_process_is_left(tmp_path, monkeypatch):
    """Every test runs in an empty folder, and fails if anything that it started outlives it."""
    with isolated(tmp_path, monkeypatch):
        yield


@pytest.fixture(params=[False, True], ids=["cold", "warm"])
def warm_start(request):
    """The argument of that name for `pt.run`. It gives the test a cold case and a warm one."""
    return request.param


@pytest.fixture
def run(warm_start):
    """`sweeps.run`, in both ways of starting workers."""
    return functools.partial(sweeps.run, warm_start=warm_start)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark one of a test's cold and warm cases as slow, so that only `make test-all` runs both.

    `make test` runs the warm case, since that is how workers start by default, or the cold case if
    the test is marked `cold_start`. This hook must run before the one that applies `-m`.
    """
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "warm_start" in parameters:
            prefers_warm = item.get_closest_marker("cold_start") is None
            if parameters["warm_start"] != prefers_warm:
                item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Turn a skip into a failure, so that a missing dependency cannot pass unnoticed."""
    report = yield
    # Simulated GPUs lack nothing but kernels, so any other skip there would hide a broken library.
    marker = "needs_kernels" if "SIMULATED_CUDA_FOLDER" in os.environ else "gpu"
    if report.skipped and item.get_closest_marker(marker) is None:
        report.outcome, report.longrepr = "failed", f"only tests marked `{marker}` may skip"
    return report
