"""The pools that libraries keep between uses allow reuse, and keep to `cpus_per_trial`."""

import _thread
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import sweeps
from support.waiting import hang, wait_until

pytestmark = pytest.mark.needs_extras


def start_joblib_pool():
    import joblib

    assert joblib.Parallel(2)(joblib.delayed(abs)(n) for n in (-1, -2)) == [1, 2]


def start_torch_compilers():
    """Start the pools that `torch.compile` starts for an input on a GPU."""
    from torch._inductor.async_compile import AsyncCompile

    AsyncCompile.process_pool()
    AsyncCompile.wakeup()
    AsyncCompile.pool().submit(int).result()


def start_native_thread():
    """Start a thread that `threading` learns of only afterwards, as when a C thread logs."""
    seen = []
    _thread.start_new_thread(lambda: seen.append(threading.current_thread()), ())
    wait_until(lambda: seen)


@pytest.mark.parametrize("start", [start_joblib_pool, start_torch_compilers, start_native_thread])
def test_a_pool_or_thread_that_a_library_keeps_does_not_prevent_reuse(start):
    options = {"max_workers": 1, "cpus_per_trial": 2, **sweeps.REUSE}
    results = sweeps.run(lambda config: start(), num_samples=3, **options)
    assert sweeps.statuses(results) == ["completed"] * 3 and not sweeps.recycle_reasons(results)


def leave_task_in_joblib_pool():
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(2, reuse=True).submit(hang)


@pytest.mark.parametrize(
    "leave",
    [
        lambda: ThreadPoolExecutor().submit(hang),
        lambda: subprocess.Popen(["sleep", "99"]),
        leave_task_in_joblib_pool,
    ],
)
def test_work_that_a_trial_leaves_running_beside_such_a_pool_prevents_reuse(leave):
    def train(config):
        start_joblib_pool()
        leave()
        return os.getpid()

    results = sweeps.run(train, num_samples=2, max_workers=1, **sweeps.REUSE)
    assert len({trial.metrics["value"] for trial in results}) == 2


def test_cpus_per_trial_bounds_joblib_and_the_compiler():
    def train(config):
        import joblib
        from torch._inductor.config import decide_compile_threads

        # The first is what LightGBM's estimators go by.
        physical = joblib.cpu_count(only_physical_cores=True)
        return {"counts": [physical, joblib.effective_n_jobs(-1), decide_compile_threads()]}

    assert sweeps.run(train, cpus_per_trial=1)[0].metrics["counts"] == [1, 1, 1]
