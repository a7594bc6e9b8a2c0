"""With `rerun_script=True`, each worker runs the script up to its call of `run`."""

from pathlib import Path

import pytest
from support.processes import python, run_script, write_script

START = "import procpool_tune as pt\n"
OPTIONS = "gpus_per_trial=0, progress=False, rerun_script=True"


def test_workers_start_from_the_original_arguments_and_folder_and_agree_on_random_draws(warm_start):
    Path("inner").mkdir()
    done = run_script(
        f"""
        import os, random, sys
        import numpy as np
        import procpool_tune as pt

        size = int(sys.argv.pop())
        os.chdir("inner")
        split = random.random() + np.random.rand()

        def train(config):
            return dict(value=size, split=split, draw=random.random(), folder=os.getcwd())

        results = pt.run(train, dict(), num_samples=3, max_workers=2, max_trials_per_worker=1,
                         metric="value", warm_start={warm_start}, {OPTIONS})
        print([len(set(t.metrics[name] for t in results)) for name in ("split", "draw")])
        print(results.best.metrics["value"], results.best.metrics["folder"] == os.getcwd())
        """,
        7,
    )
    assert done.stdout == "[1, 3]\n7 True\n"


def test_a_script_that_picks_a_gpu_does_not_move_its_workers():
    done = run_script(f"""
        import os
        import procpool_tune as pt

        os.environ["CUDA_VISIBLE_DEVICES"] = "3"
        results = pt.run(lambda c: len(os.environ["CUDA_VISIBLE_DEVICES"]), dict(), {OPTIONS})
        print(results.best.metrics["value"])
    """)
    assert done.stdout == "0\n"


def test_classes_in_the_space_and_in_computed_values_are_those_of_the_rerun_script():
    done = run_script(f"""
        import procpool_tune as pt

        class Net:
            pass

        def train(config):
            return int(config["kind"] is Net and isinstance(config["made"], Net))

        space = dict(kind=pt.choice([Net]), made=pt.sample_from(lambda: Net()))
        print([t.metrics.get("value", t.error) for t in pt.run(train, space, num_samples=2,
               max_workers=1, {OPTIONS})])
    """)
    assert done.stdout == "[1, 1]\n"


def test_a_module_run_with_python_m_keeps_its_relative_imports():
    Path("package").mkdir()
    write_script("SIZE = 4", "package/sizes.py")
    source = f"from .sizes import SIZE\nprint(pt.run(lambda c: SIZE, {{}}, {OPTIONS}).best.metrics)"
    write_script(START + source, "package/tune.py")
    assert "'value': 4" in python("-m", "package.tune").stdout


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (f"pt.run(len, {{}}, gpus_per_trial=0)\npt.run(len, {{}}, {OPTIONS})", "first call of run"),
        (
            "from concurrent.futures import ThreadPoolExecutor\n"
            f"ThreadPoolExecutor().submit(pt.run, len, {{}}, {OPTIONS}).result()",
            "side thread",
        ),
        (
            f"import os\nif not os.path.exists('sweeps'):\n  pt.run(len, {{}}, {OPTIONS})",
            "the script ended in a worker without calling run",
        ),
        (
            f"import os\nif os.path.exists('sweeps'):\n  pt.run(len, {{}})\n"
            f"pt.run(len, {{}}, {OPTIONS})",
            "a worker came to another call of run",
        ),
    ],
)
def test_a_script_that_cannot_be_rerun_gets_an_error_that_says_why(source, reason):
    assert reason in run_script(START + source, expect=1).stderr


def test_rerun_script_is_refused_if_there_is_no_script():
    done = python("-c", f"{START}pt.run(len, {{}}, {OPTIONS})", expect=1)
    assert "there is no script to run again" in done.stderr and not Path("sweeps").exists()
