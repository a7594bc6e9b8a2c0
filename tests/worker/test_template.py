"""A template does each import once for its slot, as far as a fork is then safe.

Each module that these tests write notes when a slot's process imports it. Four trials run, so four
imports mean one for each trial.
"""

import json
import sys
from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_script, write_script

import procpool_tune as pt

NOTE_IMPORT = """
import os
if "PROCPOOL_TUNE_SLOT" in os.environ and " " in os.environ["PROCPOOL_TUNE_SLOT"]:
    with open("imports", "a") as notes:
        notes.write(__name__ + " ")
"""
THREAD = "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()"
SWEEP = """
    import json, os, sys, warnings, procpool_tune as pt
    {set_up}

    def train(config):
        len(config)
        {in_trial}

    with warnings.catch_warnings(record=True) as caught:
        results = pt.run(train, dict(x=pt.grid_search(list("abcd"))), max_workers=1,
                         gpus_per_trial=0, progress=False, {options})
    assert not (errors := [trial.error for trial in results if trial.error]), errors[0]
    values = [trial.metrics.get("seen") for trial in results]
    print(json.dumps([values, [str(warning.message) for warning in caught]]))
"""


@pytest.fixture(autouse=True)
def installed(monkeypatch, tmp_path):
    """Provide an empty package, `library`, whose path makes it count as installed."""
    Path("site-packages/library").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=":")
    module("site-packages/library/__init__.py")


def module(path, source=""):
    write_script(NOTE_IMPORT + source, path)


def sweep(set_up, in_trial="pass", options=""):
    """Run four trials from a script, and return what each has seen, and the warnings."""
    return json.loads(run_script(SWEEP.format(**locals())).stdout)


def imports_of(name):
    return Path("imports").read_text().split().count(name)


@pytest.mark.parametrize(
    "unsafe",
    [
        THREAD,
        "kept = open(__file__)",
        "import multiprocessing; lock = multiprocessing.Lock()",
        "import atexit; atexit.register(lambda: None)",
        "import gzip; log = gzip.open('log.gz', 'ab')",
    ],
)
def test_libraries_stay_warm_when_a_user_module_makes_a_fork_unsafe(unsafe):
    module("helper.py", f"import library\n{unsafe}")
    _, warnings = sweep("import helper", "helper.library", "warm_start=True")
    assert (imports_of("helper"), imports_of("library")) == (4, 2)
    assert ["importing your own modules in each worker" in text for text in warnings] == [True]


def test_a_library_stays_warm_when_its_exit_handler_takes_only_a_flag():
    module("site-packages/library/__init__.py", "import atexit; atexit.register(print, flush=True)")
    _, warnings = sweep("import library", "library", "warm_start=True")
    assert (warnings, imports_of("library")) == ([], 1)


def test_workers_start_cold_when_a_library_makes_a_fork_unsafe():
    module("site-packages/library/__init__.py", THREAD)
    seen, warnings = sweep(
        "import library, threading", "return dict(seen=threading.active_count())"
    )
    assert (seen, warnings, imports_of("library")) == ([2] * 4, [], 4)


def test_a_library_imported_under_a_changed_variable_is_not_imported_ahead():
    module("site-packages/library/__init__.py", "mode = os.environ.get('MODE')")
    module(
        "helper.py", f"os.environ['MODE'] = 'on'\nimport library\ndel os.environ['MODE']\n{THREAD}"
    )
    assert sweep("import helper", "return dict(seen=helper.library.mode)")[0] == ["on"] * 4


def test_a_submodule_that_the_first_trial_imports_is_then_imported_by_the_template():
    module("site-packages/library/part.py")
    sweep("import library", "os.environ['OTHER'] = config['x']; import library.part")
    assert imports_of("library.part") == 2


def test_a_submodule_that_reads_a_variable_set_by_the_trial_is_left_to_each_trial():
    module("site-packages/library/part.py", "mode = os.environ.get('MODE')")
    in_trial = (
        "os.environ['MODE'] = config['x']; from library import part; return dict(seen=part.mode)"
    )
    assert sweep("import library", in_trial)[0] == list("abcd")


def test_a_package_that_only_trials_import_is_left_to_each_trial():
    sweep("", "import library")
    assert imports_of("library") == 4


def test_a_submodule_that_makes_a_fork_unsafe_is_left_to_each_trial():
    module("site-packages/library/part.py", THREAD)
    in_trial = "import library.part, threading; return dict(seen=threading.active_count())"
    assert sweep("import library", in_trial)[0] == [2] * 4
    assert imports_of("library") == 2


@pytest.mark.needs_extras
def test_a_module_that_computes_with_torch_on_several_threads_stays_warm():
    module("helper.py", "import torch\ndata = torch.ones(2_000_000) * 2")
    in_trial = "return dict(seen=[torch.get_num_threads(), float((helper.data * 2).sum())])"
    seen, _ = sweep("import helper, torch", in_trial, "cpus_per_trial=2, timeout=60")
    assert seen == [[2, 8e6]] * 4 and imports_of("helper") == 1


def test_a_large_array_needs_no_memfd_to_stay_warm():
    module("helper.py")
    set_up = "import helper, numpy; data = numpy.ones(100_000); vars(os).pop('memfd_create', None)"
    sweep(set_up, "data.sum()")
    assert imports_of("helper") == 1


def test_a_temporary_folder_made_by_an_import_lasts_for_the_sweep_and_no_longer():
    module("helper.py", "import tempfile\nfolder = tempfile.TemporaryDirectory(dir='.')")
    seen, _ = sweep("import helper", "os.listdir(f := helper.folder.name); return dict(seen=f)")
    assert len(set(seen)) == 1 and not Path(seen[0]).exists()


def test_a_command_whose_warm_start_falls_back_really_starts_cold(monkeypatch):
    module("site-packages/library/__init__.py", THREAD)
    monkeypatch.syspath_prepend("site-packages")
    write_script("import library, threading; print(threading.active_count())", "train.py")
    fn = pt.command([sys.executable, "train.py"], metrics={"threads": r"(\d+)"})
    with pytest.warns(pt.SweepWarning, match="fell back to cold starts"):
        results = sweeps.run(fn, num_samples=2, max_workers=1, warm_start=True)
    assert [trial.metrics["threads"] for trial in results] == [2, 2]


COUNTS_IMPORTS = """
    import sys, helper, procpool_tune as pt
    options = eval(sys.argv[1])
    results = pt.run(lambda c: helper and 1 / c["x"], {"x": pt.grid_search([0, 0, 1])},
                     max_workers=1, gpus_per_trial=0, progress=False, **options)
    assert [trial.status for trial in results] == ["failed", "failed", "completed"]
"""


@pytest.mark.parametrize(
    ("helper", "options", "imports"),
    [
        ("", {}, 1),
        ("", {"warm_start": False}, 3),
        ("kept = open(__file__)", {}, 3),
        ("import multiprocessing; lock = multiprocessing.Lock()", {}, 3),
        ("import atexit; atexit.register(lambda: None)", {}, 3),
        ("import atexit, shutil; atexit.register(shutil.rmtree, 'scratch', True)", {}, 3),
        ("import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()", {}, 3),
    ],
)
def test_a_user_module_is_imported_once_if_a_fork_is_then_safe(helper, options, imports):
    noting = "import os\nif 'PROCPOOL_TUNE_SLOT' in os.environ: open('imports', 'a').write('x')\n"
    write_script(noting + helper, "helper.py")
    assert run_script(COUNTS_IMPORTS, options).stderr == ""
    # One more is the new import that the script's own is compared with.
    assert len(Path("imports").read_text()) in (imports, imports + 1)
