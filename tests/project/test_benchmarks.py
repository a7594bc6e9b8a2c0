"""Every benchmark runs to its end at a tiny size. Its figures mean nothing at that size."""

import os
import sys

import pytest
from support import made_up_tasks
from support.processes import ROOT, python

TINY = [
    "chaos --trials 60 --restarts 1 --timeout 4 --scheduled 0",
    "claims made-up --seeds 1 --trials 16 --samples 100 --processes 1",
    "commands --trials 2 --rounds 1",
    "growth --trials 5",
    "kill_latency --kills 2",
    "long_run --trials 40 --step-seconds 0.02 --sample-seconds 0.2",
    "loop made-up --scale 0.1",
    "mnist --seeds 1 --trials 1 --images 32",
    "new_process --rounds 1 --scale 0.002 --no-peers",
    "optuna_study --rounds 1 --scale 0.01",
    "overhead --rounds 1 --slow-rounds 0 --scale 0.001",
    "packing --trials 8 --gpus 1 --seeds 1",
    "ray_backend --scale 0.002",
    "readers --trials 100",
    "real_fronts made-up --seeds 1 --trials 12",
    "real_search made-up --seeds 1 --trials 12 --processes 1",
    "real_training --seeds 1 --epochs 3 --processes 1",
    "scale --trials 1000 --rounds 1",
    "searchers --seeds 2 --trials 10 --history 5",
    "waste --scale 0.01",
]
"""A benchmark's module and its arguments. To cover another, add a line."""
START_RAY = {"ray_backend"}


def test_every_benchmark_has_a_tiny_size():
    files = (ROOT / "benchmarks").glob("*.py")
    runnable = {file.stem for file in files if '__name__ == "__main__"' in file.read_text()}
    assert runnable - {"loopback"} == {line.split()[0] for line in TINY}


def images():
    return {path: path.read_bytes() for path in (ROOT / "docs/images").iterdir()}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("line", TINY)
def test_a_benchmark_prints_a_table_and_leaves_the_docs_alone(line, monkeypatch, tmp_path):
    made_up_tasks.write(data := tmp_path / "made-up")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{data}", prepend=os.pathsep)
    # Beside other tests, a second thread would spin while it waits for a core.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    name, *arguments = line.split()
    confinement = ["-m", "benchmarks.loopback", sys.executable] if name in START_RAY else []
    before = images()
    done = python(*confinement, "-m", f"benchmarks.{name}", *arguments)
    assert "| --- |" in done.stdout and images() == before
