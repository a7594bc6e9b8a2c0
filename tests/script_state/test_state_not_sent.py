"""Some of the caller's state does not reach trials. If that matters, a message names a fix.

The tests also try each fix that a message names.
"""

import os

import pytest
from support.processes import python, run_script, write_script
from support.simulated_nvml import SimulatedNvml
from support.sweeps import run

import procpool_tune as pt

SHOW = """
import procpool_tune as pt
results = pt.run(train, dict(), num_samples=2, max_workers=1, gpus_per_trial=0, progress=False{})
print([trial.metrics.get("value", trial.error) for trial in results])
"""


def sweep(source, options="", **more):
    """Run a script that is `source` and then two trials of its `train`, whose values it prints."""
    path = write_script(source)
    with open(path, "a") as file:
        file.write(SHOW.format(options and f", {options}"))
    return python(path, **more)


def test_what_a_module_computes_from_the_gpu_mask_is_computed_again_in_the_worker(
    monkeypatch, tmp_path
):
    SimulatedNvml(monkeypatch, count=2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.syspath_prepend(tmp_path)
    source = "import os\nOPTIONS = dict(mask=os.environ['CUDA_VISIBLE_DEVICES'], lr=1)"
    write_script(source, "masked.py")
    import masked

    masked.OPTIONS["lr"] = 2
    (trial,) = run(lambda config: masked.OPTIONS, gpus_per_trial=1, max_workers=1)
    assert (trial.metrics["mask"], trial.metrics["lr"]) == (trial.gpus[0], 2)


def test_a_name_imported_from_a_module_that_reads_the_gpu_mask_is_computed_again():
    write_script("import os\nSEEN = len(os.environ['CUDA_VISIBLE_DEVICES'])", "masked.py")
    source = "from masked import SEEN\ndef train(config):\n    return SEEN"
    assert sweep(source, env={**os.environ, "CUDA_VISIBLE_DEVICES": "0,1"}).stdout == "[0, 0]\n"


@pytest.mark.parametrize(
    ("options", "sizes"), [("", "[1, 1]\n"), ("max_trials_per_worker=2", "[1, 2]\n")]
)
def test_a_cache_that_only_its_module_uses_lasts_as_long_as_the_worker(options, sizes):
    write_script("CACHE = []\ndef load():\n    CACHE.append(1)\n    return len(CACHE)", "data.py")
    source = "import data\ndef train(config):\n    return data.load()"
    assert sweep(source, options).stdout == sizes


def test_large_globals_that_the_function_does_not_use_are_never_pickled():
    write_script("HELD = None\nSIZE = 1", "data.py")
    done = sweep("""
        import data

        class Large:
            def __init__(self):
                self.rows = bytes(50_000_000)
            def __reduce__(self):
                print("read")
                return Large, ()

        data.HELD, data.SIZE = Large(), 2
        table = [bytes(50_000_000), Large()]

        def train(config):
            return data.SIZE
    """)
    assert (done.stdout, done.stderr) == ("[2, 2]\n", "")


def test_an_import_that_fails_in_a_worker_is_a_warning():
    write_script("import os\nos.mkdir('only_once')", "fragile.py")
    done = sweep("import fragile\ndef train(config):\n    return 1")
    assert done.stdout == "[1, 1]\n" and "cannot import fragile (FileExistsError" in done.stderr


def test_an_import_that_crashes_or_leaves_a_child_harms_nothing():
    source = """
        import os, subprocess, sys
        if "PROCPOOL_TUNE_SLOT" in os.environ:
            subprocess.Popen(["sleep", "1000"], start_new_session=True)
            os.abort()
    """
    write_script(source, "fragile.py")
    done = sweep("import fragile\ndef train(config):\n    return 1")
    assert done.stdout == "[1, 1]\n" and "workers do not import fragile" in done.stderr


def test_a_change_that_cannot_be_sent_is_a_warning_whose_fix_works():
    write_script("LOG = None\ndef has_log():\n    return int(LOG is not None)", "shared.py")
    source = """
        import shared
        shared.LOG = open("log.txt", "a")
        def train(config):
            return shared.has_log()
    """
    done = sweep(source)
    assert done.stdout == "[0, 0]\n"
    assert "trials get the value that shared.LOG has just after its import" in done.stderr
    assert "rerun_script=True" in done.stderr
    assert sweep(source, "rerun_script=True").stdout == "[1, 1]\n"


def test_a_library_setting_that_is_not_sent_is_a_warning_whose_fix_works():
    source = """
        import scipy.fft
        scipy.fft.set_global_backend("scipy")
        def train(config):
            return float(scipy.fft.fft([1]).real[0])
    """
    assert "without what scipy.fft.set_global_backend() did" in sweep(source).stderr
    assert sweep(source, "rerun_script=True").stderr == ""


def test_each_fix_for_an_object_that_cannot_be_sent_works():
    source = """
        import sqlite3
        database = sqlite3.connect(":memory:")
        def train(config):
            return database.execute("select 5").fetchone()[0]
    """
    error = sweep(source, expect=1).stderr
    assert "cannot send 'fn' -> database (a Connection)" in error
    assert "@per_worker" in error and "rerun_script=True" in error
    assert sweep(source, "rerun_script=True").stdout == "[5, 5]\n"
    per_worker = """
        import sqlite3
        import procpool_tune as pt
        @pt.per_worker
        def database():
            return sqlite3.connect(":memory:")
        def train(config):
            return database().execute("select 5").fetchone()[0]
    """
    assert sweep(per_worker).stdout == "[5, 5]\n"


@pytest.mark.parametrize(
    ("imports", "set_up", "value"),
    [
        (
            "from absl import flags\nFLAGS = flags.FLAGS",
            "flags.DEFINE_integer('n', 1, ''); FLAGS(['program', '--n=5'])",
            "FLAGS.n",
        ),
        (
            "from omegaconf import OmegaConf",
            "OmegaConf.register_new_resolver('five', lambda: 5)",
            "OmegaConf.create(dict(n='${five:}')).n",
        ),
    ],
    ids=["flags", "registry"],
)
def test_a_trial_that_fails_for_lack_of_library_state_names_fixes_that_work(imports, set_up, value):
    source = f"{imports}\n{set_up}\ndef train(config):\n    return {value}"
    assert "@per_worker function that fn calls, or pass rerun_script=True" in sweep(source).stdout
    assert sweep(source, "rerun_script=True").stdout == "[5, 5]\n"
    per_worker = f"import procpool_tune as pt\n@pt.per_worker\ndef set_up():\n    {set_up}"
    source = f"{imports}\n{per_worker}\ndef train(config):\n    set_up()\n    return {value}"
    assert sweep(source).stdout == "[5, 5]\n"


def test_a_global_that_only_a_library_looks_up_is_named_if_it_was_not_sent():
    done = sweep("""
        import pydoc
        TABLE = list(range(100_000))
        def last():
            return TABLE[-1]
        def train(config):
            return pydoc.locate(open("target.txt").read())()
        open("target.txt", "w").write("__main__.last")
    """)
    assert "Workers do not have the script's TABLE" in done.stdout.replace("\\'", "'")


def test_a_module_that_calls_run_as_it_is_imported_is_not_imported_again():
    write_script("SIZE = 3\ndef train(config):\n    return SIZE" + SHOW.format(""), "tune.py")
    assert run_script("import tune").stdout == "[3, 3]\n"


def test_a_worker_is_replaced_after_a_change_that_cannot_be_reset():
    write_script("NUMBERS = (n for n in range(9))", "stream.py")
    source = "from stream import NUMBERS\ndef train(config):\n    return next(NUMBERS)"
    assert sweep(source).stdout == "[0, 0]\n"


def test_an_import_inside_a_trial_does_not_shift_its_random_draws(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write_script("import random\nrandom.random()", "draws.py")

    def train(config):
        import random

        __import__("draws")
        return random.random()

    def values(**options):
        return [t.metrics["value"] for t in run(train, num_samples=3, seed=1, **options)]

    assert values(max_workers=1, max_trials_per_worker=9) == values()


@pytest.mark.needs_extras
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_a_torch_precision_that_a_trial_sets_never_reaches_the_next(precision):
    def train(config):
        import torch

        backends = torch.backends
        owners = (backends, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
        before = [owner.fp32_precision for owner in owners]
        owners[config["owner"]].fp32_precision = precision
        return {"seen": before}

    results = run(
        train, {"owner": pt.grid_search([0, 1, 0, 2, 0])}, max_workers=1, max_trials_per_worker=9
    )
    assert len({str(trial.metrics["seen"]) for trial in results}) == 1


def test_a_setting_that_a_helper_leaves_changed_is_a_warning_whose_fixes_work():
    helper = "CFG = dict(lr=1)\ndef double():\n    CFG['lr'] *= 2\n    return CFG['lr']"
    write_script(helper, "config.py")
    source = "import config as c\ndef train(config):\n    return c.double()"
    reuse = "max_trials_per_worker=9"
    assert "a trial changed config.CFG, and later trials" in sweep(source, reuse).stderr
    for done in (sweep(source), sweep(source + " + 0 * len(c.CFG)", reuse)):
        assert (done.stdout, done.stderr) == ("[2, 2]\n", "")
