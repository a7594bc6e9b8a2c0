import contextlib
import functools
import os
import re
import zlib

import psutil
import pytest
from support import sweeps
from support.browser import browse  # noqa: F401
from support.hostile import hostile, text  # noqa: F401
from support.processes import ROOT, TAG, started_here
from support.waiting import wait_until


@pytest.fixture(autouse=True)
def no_process_is_left(tmp_path, monkeypatch):
    """Every test runs in an empty folder, and fails if anything that it started outlives it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROCPOOL_TUNE_LEASES", f"{tmp_path}-leases")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv(TAG, os.urandom(8).hex())
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    yield
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: not started_here(), seconds=5)
    left = []
    for process in started_here():
        with contextlib.suppress(psutil.Error):
            left.append(process.cmdline())
            process.kill()
    assert not left


@pytest.fixture(params=[False, True], ids=["cold", "warm"])
def warm_start(request):
    return request.param


@pytest.fixture
def run(warm_start):
    """`sweeps.run`, in both ways of starting workers."""
    return functools.partial(sweeps.run, warm_start=warm_start)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs each test cold or warm, and `make test-all` both."""
    for item in items:
        ways = item.callspec.params if hasattr(item, "callspec") else {}
        name = re.sub("cold|warm", "", item.name)
        if ways.get("warm_start") is (zlib.crc32(name.encode()) % 2 == 0):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # Simulated GPUs lack nothing but kernels, so any other skip there would hide a broken library.
    marker = "needs_kernels" if "SIMULATED_CUDA_FOLDER" in os.environ else "gpu"
    if report.skipped and item.get_closest_marker(marker) is None:
        report.outcome, report.longrepr = "failed", f"only tests marked `{marker}` may skip"
    return report
