"""A trial stays on its own GPUs, whatever it writes to CUDA_VISIBLE_DEVICES.

An index that a trial writes counts among the trial's own GPUs, so 0 means the first of them.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import sweeps
from support.processes import write_script
from support.simulated_nvml import SimulatedNvml
from support.sweeps import barrier, records, run_on_gpus
from support.waiting import wait_until

import procpool_tune as pt
from procpool_tune.worker.program_site.procpool_tune_gpu_mask import nested

CUDA = "CUDA_VISIBLE_DEVICES"
# This reads the variable as CUDA does, through the C library and not through os.environ.
PRINT_MASK = (
    "import ctypes; getenv = ctypes.CDLL(None).getenv; getenv.restype = ctypes.c_char_p; "
    f"print('mask', repr(getenv(b'{CUDA}').decode()))"
)


@pytest.mark.parametrize(
    ("written", "own", "result"),
    [
        ("0", "3", "3"),
        ("1", "2,3", "3"),
        ("1, 0", "2,3", "3,2"),
        ("3", "2,3", "3"),
        ("0,1", "3", "3"),
        ("5", "2,3", "2,3"),
        ("GPU-other", "3", "3"),
        ("1", "GPU-a,GPU-b", "GPU-b"),
        ("0", "", ""),
        ("", "3", ""),
        ("-1", "3", "-1"),
    ],
)
def test_a_written_mask_is_translated_to_gpus_that_the_trial_has(written, own, result):
    assert nested(written, own) == result


@pytest.mark.parametrize(
    "setting",
    [
        f"os.environ['{CUDA}'] = '0'",
        f"os.environb[b'{CUDA}'] = b'0'",
        f"os.putenv('{CUDA}', '0')",
        f"del os.environ['{CUDA}']",
        "os.environ.clear()",
    ],
)
def test_a_function_and_a_program_stay_on_their_gpu(monkeypatch, setting, warm_start):
    SimulatedNvml(monkeypatch)
    source = f"import os; {setting}; {PRINT_MASK}"
    program = pt.command([sys.executable, write_script(source, "train.py")])
    for fn in (lambda config: exec(source), program):
        (trial,) = run_on_gpus(fn, gpus=[2], warm_start=warm_start)
        assert trial.log == "mask '2'\n", trial.error


def test_a_child_that_is_launched_with_a_mask_stays_on_the_gpus_of_its_trial(monkeypatch):
    SimulatedNvml(monkeypatch)

    def train(config):
        subprocess.run([sys.executable, "-c", PRINT_MASK], env={**os.environ, CUDA: "1"})

    assert run_on_gpus(train, gpus=[2, 3], gpus_per_trial=2)[0].log == "mask '3'\n"


def test_a_mask_whose_indices_could_mean_two_things_is_given_by_uuid(monkeypatch):
    SimulatedNvml(monkeypatch)
    source = f"import os; os.environ['{CUDA}'] = '1'; {PRINT_MASK}"
    (trial,) = run_on_gpus(lambda config: exec(source), gpus=[1, 2], gpus_per_trial=2)
    assert trial.log == "mask 'GPU-22aa-bbbb'\n"


def test_a_trial_with_no_gpu_cannot_give_itself_one():
    source = f"import os; os.environ['{CUDA}'] = '0'; {PRINT_MASK}"
    assert sweeps.run(lambda config: exec(source))[0].log == "mask ''\n"


def test_an_existing_sitecustomize_still_runs_and_ours_leaves_sys_path(monkeypatch, tmp_path):
    write_script("import sys; sys.customized = True", "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    source = "import sys; print(sys.customized, [p for p in sys.path if p.endswith('_site')])"
    assert sweeps.run(pt.command([sys.executable, "-c", source]))[0].log == "True []\n"


def test_a_program_that_cannot_be_corrected_gets_a_warning_once_nvml_shows_it(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)

    def train(config):
        child = subprocess.Popen(["sleep", "100"], start_new_session=True)
        Path(f"gpu-0-{child.pid}").write_text("1000")
        wait_until(lambda: records("out", "warning"))

    with pytest.warns(pt.SweepWarning, match="was given GPU 1 is using GPU 0"):
        run_on_gpus(train, gpus=[1], path="out")


@pytest.mark.cold_start
@pytest.mark.parametrize("mask", ["4,5", "GPU-44aa-bbbb,GPU-55aa-bbbb"])
def test_a_worker_sees_only_its_own_device_from_its_first_import(monkeypatch, mask, warm_start):
    """A cold worker does its own imports, so its mask must be in place before them."""
    SimulatedNvml(monkeypatch, count=6)
    monkeypatch.setenv(CUDA, mask)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.syspath_prepend(Path.cwd())
    Path("reads_mask.py").write_text(f"import os; SEEN = os.environ['{CUDA}']")

    def train(config):
        import reads_mask

        barrier(2)
        return {"seen": reads_mask.SEEN, "slurm": os.environ.get("SLURM_NTASKS")}

    results = run_on_gpus(train, num_samples=2, warm_start=warm_start)
    assert sorted(t.metrics["seen"] for t in results) == mask.split(",")
    assert all([t.metrics["seen"]] == t.gpus and not t.metrics["slurm"] for t in results)
