"""The user's modules are imported again for a sweep. That must harm nothing, and mix no trials."""

import json
import signal
from pathlib import Path

import pytest
from support.processes import run_script, start_script, started_here, write_script
from support.waiting import wait_for_file, wait_until

SWEEP = """
    import json, os, warnings, helper, procpool_tune as pt
    from support.sweeps import meet
    {set_up}

    def train(config):
        meet(2)
        return dict(seen=str({seen}))

    with warnings.catch_warnings(record=True) as caught:
        results = pt.run(train, dict(), num_samples=4, max_workers=2, gpus_per_trial=0,
                         progress=False, startup_timeout=60, {options})
    assert not (errors := [trial.error for trial in results if trial.error]), errors[0]
    texts = [str(warning.message) for warning in caught]
    print(json.dumps([str({seen}), [trial.metrics["seen"] for trial in results], texts]))
"""


def sweep(helper, seen, set_up="", options=""):
    """Returns what the script sees, what each trial has seen, and the warnings."""
    write_script(helper, "helper.py")
    return json.loads(run_script(SWEEP.format(**locals())).stdout)


@pytest.mark.parametrize(
    ("helper", "seen"),
    [
        ("import os; best = f'best_{os.getpid()}.pt'", "helper.best"),
        ("import os; pid = os.getpid()", "helper.pid"),
        (
            "import tempfile, pathlib; best = pathlib.Path(tempfile.mkdtemp(dir='.'), 'x')",
            "helper.best",
        ),
        ("import tempfile; folder = tempfile.TemporaryDirectory(dir='.')", "helper.folder.name"),
        ("import uuid; options = {'lr': 1, 'out': uuid.uuid4().hex}", "helper.options['out']"),
        ("import os\nclass Paths: best = os.urandom(8).hex() + '.pt'", "helper.Paths.best"),
    ],
)
def test_each_slot_has_its_own_scratch_path(helper, seen):
    in_script, in_trials, _ = sweep(helper, seen)
    assert len({in_script, *in_trials[:2]}) == 3


def test_a_scratch_path_that_the_script_imported_by_name_is_the_slot_s_too():
    helper = "import os; best = f'best_{os.getpid()}.pt'"
    in_script, in_trials, _ = sweep(helper, "best", "from helper import best")
    assert len({in_script, *in_trials[:2]}) == 3


@pytest.mark.parametrize(
    ("helper", "set_up"),
    [
        ("import uuid; value = uuid.uuid4().hex", "helper.value = 'x' * 32"),
        ("import uuid; value = uuid.uuid4().hex", "vars(helper).update(value='results')"),
        ("import os; value = f'best_{os.getpid()}.pt'", "vars(helper).update(value='best_1.pt')"),
        ("import time; value = f'runs/{time.time_ns()}'", ""),
        ("import random; value = random.SystemRandom().sample(list('abcdefghijkl'), 12)", ""),
        ("value = 'adamax'", "vars(helper).update(value='rmspro')"),
    ],
)
def test_the_script_s_settings_timestamps_and_data_are_the_caller_s(helper, set_up):
    in_script, in_trials, _ = sweep(helper, "helper.value", set_up)
    assert in_trials == [in_script] * 4


@pytest.mark.parametrize("options", ["", "max_trials_per_worker=9"])
@pytest.mark.parametrize(
    "helper",
    [
        "import numpy; rng = numpy.random.default_rng()",
        "import numpy; rng = numpy.random.RandomState(); split = rng.permutation(9)",
        "import random; rng = random.Random()",
    ],
)
def test_an_unseeded_generator_draws_afresh_in_each_trial(helper, options):
    assert len(set(sweep(helper, "helper.rng.random()", options=options)[1])) == 4


def test_so_does_one_that_a_library_holds(monkeypatch, tmp_path):
    Path("site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=":")
    library = """
        import random, numpy
        shared = random.Random()
        class Augment:
            def __init__(self):
                self.rng = numpy.random.default_rng()
    """
    write_script(library, "site-packages/library.py")
    helper = (
        "import library; augment = library.Augment()\ndef draw(): return library.shared.random()"
    )
    seen = sweep(helper, "f'{helper.draw()} {helper.augment.rng.random()}'")[1]
    assert len({number for pair in seen for number in pair.split()}) == 8


@pytest.mark.parametrize(
    ("helper", "set_up"),
    [
        ("import numpy; rng = numpy.random.default_rng(2**127)", "helper.rng.random()"),
        ("import random, copy; rng = copy.deepcopy(random.Random(1))", ""),
        (
            "import numpy; rng = numpy.random.default_rng()",
            "vars(helper)['rng'] = helper.numpy.random.default_rng(1)",
        ),
        ("import random; rng = random.Random()", "helper.rng.seed(1)"),
        ("import random; rng = random.Random()\ndef fix(n): rng.seed(n)", "helper.fix(1)"),
    ],
)
def test_a_seeded_generator_draws_what_it_would_in_the_script(helper, set_up):
    in_script, in_trials, _ = sweep(helper, "helper.rng.random()", set_up)
    assert in_trials == [in_script] * 4


@pytest.mark.parametrize(
    ("helper", "effect"),
    [
        ("import shutil, os; shutil.rmtree('out', True); os.mkdir('out')", "delete out"),
        (
            "import os; os.makedirs('out', exist_ok=True); open('out/kept', 'w').close()",
            "overwrite",
        ),
        (
            "import os, fcntl; os.makedirs('out', exist_ok=True); held = open(__file__)\n"
            "fcntl.flock(held, fcntl.LOCK_EX)",
            "take a lock",
        ),
        (
            "import os, atexit; os.makedirs('out', exist_ok=True)\n"
            "atexit.register(lambda: open('out/kept', 'a').write('!'))",
            "exit handler",
        ),
        ("import os; os.system('rm -rf out; mkdir out')", "start a process"),
    ],
)
def test_a_module_that_fn_does_not_use_touches_none_of_the_caller_s_files(helper, effect):
    set_up = "import pathlib; (kept := pathlib.Path('out/kept')).write_text('results')"
    in_script, in_trials, (warning,) = sweep(helper, "kept.read_text()", set_up)
    assert [in_script, *in_trials] == ["results"] * 5
    assert "workers do not import helper" in warning and effect in warning


def test_a_harmless_module_that_fn_does_not_use_is_imported_for_what_it_registers():
    helper = """
        import mimetypes, os, tempfile
        os.makedirs("out", exist_ok=True)
        tempfile.NamedTemporaryFile(dir="out").close()
        mimetypes.add_type("model/weights", ".weights")
    """
    seen = "mimetypes.guess_type('a.weights')[0]"
    assert sweep(helper, seen, "import mimetypes")[1:] == [["model/weights"] * 4, []]


def test_a_module_that_a_needed_one_imports_is_imported_with_a_warning_of_what_it_destroys():
    write_script("import helper\nvalue = 7", "model.py")
    helper = "with open('log', 'w') as file: file.write('started')"
    _, in_trials, (warning,) = sweep(helper, "model.value", "import model")
    assert in_trials == ["7"] * 4 and "helper, whose import will overwrite log" in warning


def test_the_walk_through_nested_data_is_bounded_and_a_change_deep_inside_is_carried():
    from procpool_tune.script_state.capture.module_diff import MOST_NODES, Branch, outline

    def count(node):
        return 1 + (sum(map(count, node.parts.values())) if isinstance(node, Branch) else 0)

    helper = "rows = [[[i, j] for j in range(200)] for i in range(200)]"
    assert (
        sweep(helper, "helper.rows[150][150]", "helper.rows[150][150][0] = -1")[1][0] == "[-1, 150]"
    )
    with pytest.MonkeyPatch.context() as patch:
        module = type(json)("nested")
        exec(helper, vars(module))
        patch.setitem(__import__("sys").modules, "nested", module)
        assert count(outline(["nested"], ())["nested"]) < 2 * MOST_NODES


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
def test_a_signal_during_the_import_leaves_none_of_its_children(number):
    helper = """
        import os, subprocess, time
        if os.path.exists("again"):
            subprocess.Popen(["sleep", "1000"], start_new_session=True, env={
                "PROCPOOL_TUNE_TEST": os.environ["PROCPOOL_TUNE_TEST"]})
            open("started", "w").close()
            time.sleep(1000)
    """
    write_script(helper, "helper.py")
    script = start_script("""
        import helper, procpool_tune as pt
        open("again", "w").close()
        pt.run(lambda config: helper.os.getpid(), {}, gpus_per_trial=0)
    """)
    wait_for_file("started")
    script.send_signal(number)
    script.communicate()
    wait_until(lambda: not started_here(), seconds=20, what="every process to end")
