"""The pool is sized for the CPUs that this process may use, and not for the whole machine."""

import os

import pytest
from support.processes import run_script

from procpool_tune.gpus.planning import plan_pool
from procpool_tune.model.options import Resources
from procpool_tune.system import resources


@pytest.fixture
def limit(monkeypatch, tmp_path):
    """A 64-CPU machine, on which `limit` sets up control groups."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")

    def limit(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return limit


def pool(env=(), **asked):
    """Return how many workers are planned, and how many threads each gets."""
    slots = plan_pool(Resources(gpus_per_trial=0, **asked), 1_000, dict(env)).slots
    return len(slots), slots[0].env["MKL_NUM_THREADS"]


def test_a_quota_on_an_outer_group_counts(limit):
    limit("0::/job/step", {"job/cpu.max": "650000 100000", "job/step/cpu.max": "max 100000"})
    assert (pool(), pool(max_workers=2), pool(cpus_per_trial=3)) == ((6, "1"), (2, "3"), (2, "3"))


def test_a_version_1_quota_counts(limit):
    files = {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}
    limit("3:cpu,cpuacct:/docker/abc", files)
    assert pool() == (4, "1")


def test_the_users_own_settings_win(limit):
    limit("0::/", {"cpu.max": "200000 100000"})
    assert pool({"OMP_NUM_THREADS": "7"}, max_workers=9) == (9, "7")


def test_a_narrow_affinity_gives_one_worker_with_one_thread():
    done = run_script("""
        import os
        import procpool_tune as pt

        os.environ.pop("OMP_NUM_THREADS", None)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        results = pt.run(lambda c: {"is": [os.getpid(), os.environ["OMP_NUM_THREADS"]]}, {},
                         num_samples=20, gpus_per_trial=0)
        ((pid, threads),) = {tuple(trial.metrics["is"]) for trial in results}
        print(threads)
    """)
    assert done.stdout == "1\n"
