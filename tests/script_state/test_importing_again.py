"""The user's modules are imported again for a sweep. That must harm nothing, and mix no trials."""

import json
import signal
from pathlib import Path

import pytest
from support.processes import run_script, start_script, started_here, write_script
from support.waiting import wait_for_file, wait_until

SWEEP = """
    import json, os, warnings, helper, procpool_tune as pt
    from support.sweeps import barrier
    {set_up}

    def train(config):
        barrier(2)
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
        ("import uuid; options = {'lr': 1, 'out': f'{uuid.uuid4()}.pt'}", "helper.options['out']"),
        ("import os\nclass Paths: best = os.urandom(8).hex() + '.pt'", "helper.Paths.best"),
    ],
)
def test_each_slot_has_its_own_scratch_path(helper, seen):
    in_script, in_trials, _ = sweep(helper, seen)
    assert len({in_script, *in_trials[:2]}) == 3


def test_a_scratch_path_that_the_script_imported_by_name_belongs_to_the_slot_too():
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
        ("import uuid; value = uuid.uuid4().hex", ""),
        ("value = 'adamax'", "vars(helper).update(value='rmspro')"),
    ],
)
def test_settings_ids_timestamps_and_data_come_from_the_caller(helper, set_up):
    in_script, in_trials, _ = sweep(helper, "helper.value", set_up)
    assert in_trials == [in_script] * 4


SCRATCH = """
    import os, pathlib, tempfile
    folder = tempfile.mkdtemp()
    model = pathlib.Path(folder, "models", "start")
    os.environ["CACHE"] = folder + "/cache"
"""
FILL_SCRATCH = "helper.model.parent.mkdir(); helper.model.write_text('weights')"


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    """The system's temporary folder, which is outside the working directory."""
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path_factory.mktemp("temporary")))
    return folder


@pytest.mark.parametrize("options", ["", "warm_start=False"])
def test_a_scratch_folder_starts_as_a_copy_of_what_the_script_put_there(temporary, options):
    seen = "helper.model.read_text() + ' ' + helper.folder"
    in_script, in_trials, warnings = sweep(SCRATCH, seen, FILL_SCRATCH, options)
    assert all(text.startswith("weights ") for text in in_trials) and not warnings
    assert len({in_script, *in_trials[:2]}) == 3


def test_copies_that_no_trial_changed_are_removed_afterwards(temporary):
    sweep(SCRATCH, "helper.model.read_text()", FILL_SCRATCH)
    wait_until(lambda: len(list(temporary.glob("*/models/start"))) == 1, what="the copies to go")


def test_values_and_variables_made_from_a_scratch_path_agree_with_it(temporary):
    set_up = (
        "helper.log = helper.folder + '/log'; data = helper.model.parent / 'data'; "
        "url = 'sqlite:///' + helper.folder; many = [helper.folder] * 3000"
    )
    seen = "' '.join([helper.folder, os.environ['CACHE'], helper.log, str(data), url, many[-1]])"
    in_script, in_trials, _ = sweep(SCRATCH, seen, set_up)
    for folder, *derived in map(str.split, in_trials):
        assert folder not in in_script and all(folder in text for text in derived)


def test_an_id_agrees_with_the_scratch_folder_that_is_named_after_it(temporary):
    helper = """
        import os, uuid
        name = uuid.uuid4().hex
        os.mkdir(folder := f"{os.environ['TMPDIR']}/job_{name}")
    """
    in_script, in_trials, _ = sweep(helper, "helper.name + ' ' + helper.folder")
    for name, folder in map(str.split, in_trials):
        assert name not in in_script and folder.endswith(name)


def test_a_scratch_folder_of_over_a_gibibyte_is_shared_with_a_warning(temporary):
    set_up = FILL_SCRATCH + "; os.truncate(helper.model, 2**30 + 1)"
    seen = "(helper.folder, helper.model, os.environ['CACHE'])"
    in_script, in_trials, (warning,) = sweep(SCRATCH, seen, set_up)
    assert in_trials == [in_script] * 4 and "over 1 GiB" in warning


def test_a_scratch_folder_that_becomes_tmpdir_is_shared_with_a_warning(temporary):
    helper = "import os, tempfile; folder = os.environ['TMPDIR'] = tempfile.mkdtemp()"
    in_script, in_trials, (warning,) = sweep(helper, "helper.folder")
    assert in_trials == [in_script] * 4 and "TMPDIR" in warning


OUTPUT = """
    import os, uuid
    os.makedirs(out := f"runs/{uuid.uuid4()}")
    best = out + "/best.pt"
"""


def test_an_output_folder_with_a_random_name_comes_from_the_caller_with_a_warning():
    in_script, in_trials, (warning,) = sweep(OUTPUT, "(helper.out, helper.best)")
    assert in_trials == [in_script] * 4 and "helper.out names another folder" in warning


def test_a_folder_that_tempfile_made_in_the_project_is_copied_with_a_warning():
    helper = "import tempfile; out = tempfile.mkdtemp(dir='.')"
    in_script, in_trials, (warning,) = sweep(helper, "helper.out")
    assert in_script not in in_trials and "each worker gets its own copy" in warning


@pytest.mark.parametrize("helper", [OUTPUT, "import tempfile; best = out = tempfile.mkdtemp()"])
def test_a_folder_that_the_script_assigns_is_shared_without_a_warning(temporary, helper):
    seen = "(helper.out, helper.best)"
    in_script, in_trials, warnings = sweep(helper, seen, "helper.out = helper.out")
    assert in_trials == [in_script] * 4 and not warnings


def test_assigning_the_same_name_on_another_object_does_not_share_a_scratch_path():
    helper = "import os; best = f'best_{os.getpid()}.pt'"
    set_up = "import types; other = types.SimpleNamespace(); other.best = 1"
    in_script, in_trials, _ = sweep(helper, "helper.best", set_up)
    assert len({in_script, *in_trials[:2]}) == 3


def test_seeding_another_generator_of_the_same_name_leaves_this_one_unseeded():
    set_up = "import random; rng = random.Random(); rng.seed(1)"
    in_trials = sweep("import random; rng = random.Random()", "helper.rng.random()", set_up)[1]
    assert len(set(in_trials)) == 4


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


def test_an_unseeded_generator_in_a_library_draws_afresh_in_each_trial(monkeypatch, tmp_path):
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
        ("import random; rng = random.Random()", "alias = helper.rng; alias.seed(1)"),
        (
            "import random; rng = random.Random()\nclass Env:\n def reset(self): self.g.seed(1)\n"
            "env = Env(); env.g = rng",
            "helper.env.reset()",
        ),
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
def test_a_module_that_fn_does_not_use_touches_none_of_the_files_that_exist(helper, effect):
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


def test_the_warning_names_every_file_that_an_import_changes():
    helper = """
        import shutil, os
        open("log", "w").close()
        open("history", "a").close()
        shutil.rmtree("out", ignore_errors=True)
        os.makedirs("out", exist_ok=True)
    """
    (warning,) = sweep(helper, "helper.__name__", "open('log', 'w').write('started')")[2]
    assert "will overwrite log, write to history and delete out" in warning


NESTED = "rows = [[[i, j] for j in range(200)] for i in range(200)]"


def test_a_change_deep_inside_nested_data_is_carried():
    in_trials = sweep(NESTED, "helper.rows[150][150]", "helper.rows[150][150][0] = -1")[1]
    assert in_trials[0] == "[-1, 150]"


def test_the_walk_through_nested_data_is_bounded():
    from procpool_tune.script_state.capture.module_diff import MOST_NODES, Branch, outline

    def count(node):
        return 1 + (sum(map(count, node.parts.values())) if isinstance(node, Branch) else 0)

    with pytest.MonkeyPatch.context() as patch:
        module = type(json)("nested")
        exec(NESTED, vars(module))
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
