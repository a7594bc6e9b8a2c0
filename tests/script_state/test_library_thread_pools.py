"""What libraries keep running between uses costs no worker, and is held to the trial's CPUs."""

import _thread
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import sweeps
from support.waiting import hang, wait_until


def joblib_s_pool():
    import joblib

    assert joblib.Parallel(2)(joblib.delayed(abs)(n) for n in (-1, -2)) == [1, 2]


def torch_s_compilers():
    """What `torch.compile` starts for an input on a GPU."""
    from torch._inductor.async_compile import AsyncCompile

    AsyncCompile.process_pool()
    AsyncCompile.wakeup()
    AsyncCompile.pool().submit(int).result()


def a_native_thread_that_logs():
    seen = []
    _thread.start_new_thread(lambda: seen.append(threading.current_thread()), ())
    wait_until(lambda: seen)


@pytest.mark.parametrize("start", [joblib_s_pool, torch_s_compilers, a_native_thread_that_logs])
def test_a_library_s_helpers_cost_no_worker(start):
    options = {"max_workers": 1, "cpus_per_trial": 2, **sweeps.REUSE}
    results = sweeps.run(lambda config: start(), num_samples=3, **options)
    assert sweeps.statuses(results) == ["completed"] * 3 and not sweeps.recycle_reasons(results)


def a_task_in_joblib_s_pool():
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(2, reuse=True).submit(hang)


@pytest.mark.parametrize(
    "leave",
    [
        lambda: ThreadPoolExecutor().submit(hang),
        lambda: subprocess.Popen(["sleep", "99"]),
        a_task_in_joblib_s_pool,
    ],
)
def test_a_trial_s_own_leftovers_beside_them_still_do(leave):
    def train(config):
        joblib_s_pool()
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
