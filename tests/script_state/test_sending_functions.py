"""The function and the objects that it uses reach the worker, or the error says which cannot."""

import functools
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import sweeps
from support.processes import run_script, write_script
from support.sweeps import records
from support.waiting import hang

import procpool_tune as pt


def test_a_numpy_array_of_objects_can_be_sent():
    fn = pt.with_parameters(lambda config, words: len(words), words=np.array(["a", None], object))
    assert sweeps.run(fn, {"more": np.array([[1], "b", 2], object)})[0].metrics["value"] == 2


def test_a_library_is_not_imported_before_the_module_that_sets_it_up(monkeypatch):
    Path("site-packages").mkdir()
    write_script("import os; backend = os.environ.get('BACKEND')", "site-packages/library.py")
    write_script("import os; os.environ['BACKEND'] = 'chosen'", "set_up.py")
    monkeypatch.syspath_prepend("site-packages")
    monkeypatch.syspath_prepend(".")

    def train(config):
        import set_up  # noqa: F401, I001
        import library

        return {"backend": library.backend}

    assert sweeps.run(train)[0].metrics["backend"] == "chosen"


def test_an_object_that_cannot_be_pickled_is_named(tmp_path):
    settings = {"big": bytes(10_000_000), "lock": threading.Lock()}
    with pytest.raises(TypeError, match=r"settings -> 'lock' \(a lock\)"):
        sweeps.run(lambda config: settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:warm_start fell back")
def test_a_function_that_cannot_be_loaded_stops_the_sweep_at_once(run, monkeypatch, tmp_path):
    Path("vanishing.py").write_text("def helper(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "vanishing", raising=False)
    from vanishing import helper

    Path("vanishing.py").unlink()
    big = bytes(10_000_000)
    with pytest.raises(pt.SweepError, match="No module named 'vanishing'"):
        run(lambda config: (helper(), len(big)), num_samples=100, path="out")
    assert sum(r["change"] == "starting" for r in records("out", "worker")) <= 2


def test_a_worker_that_hangs_while_it_loads_stops_the_sweep_at_startup_timeout(run):
    class Hangs:
        def __reduce__(self):
            return hang, ()

    with pytest.raises(pt.SweepError, match="startup_timeout=1 s"):
        run(print, {"x": Hangs()}, startup_timeout=1)


def test_a_recursive_function_under_functools_cache_can_be_sent(run):
    @functools.cache
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    assert run(lambda config: factorial(5)).best.metrics["value"] == 120


def test_a_worker_does_not_import_a_public_class_that_only_the_script_uses():
    script = """
        import procpool_tune as pt

        unused = pt.Results

        def train(config):
            print(hasattr(pt, "results"))

        print(pt.run(train, {}, progress=False, gpus_per_trial=0)[0].log, end="")
    """
    assert run_script(script).stdout == "False\n"


@pytest.mark.needs_extras
def test_a_data_loader_can_use_a_dataset_defined_in_the_script(warm_start):
    done = run_script(f"""
        import multiprocessing, sys, threading, torch
        import procpool_tune as pt

        if sys.version_info >= (3, 14):
            # Its default, forkserver, cannot send this dataset in a direct call either.
            multiprocessing.set_start_method("fork")

        class Numbers(torch.utils.data.Dataset):
            def __init__(self):
                self.lock, self.double = threading.Lock(), lambda n: 2 * n
            def __len__(self):
                return 10
            def __getitem__(self, n):
                return self.double(n)

        def train(config):
            return sum(torch.utils.data.DataLoader(Numbers(), num_workers=2))

        results = pt.run(train, dict(), num_samples=2, max_workers=1, gpus_per_trial=0,
                         warm_start={warm_start})
        print([trial.metrics.get("value", trial.error) for trial in results])
    """)
    assert done.stdout == "[90, 90]\n"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_spawned_children_of_a_trial_can_use_names_defined_in_the_script(method, warm_start):
    done = run_script(f"""
        import dataclasses, multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        import procpool_tune as pt

        FACTOR = 3

        @dataclasses.dataclass
        class Answer:
            value: int

        def in_a_child(function, argument):
            with ProcessPoolExecutor(1, multiprocessing.get_context({method!r})) as pool:
                return pool.submit(function, argument).result()

        def scaled(n):
            return Answer(FACTOR * n)

        def by_a_grandchild(n):
            return in_a_child(scaled, n)

        def train(config):
            assert in_a_child(scaled, 1) == Answer(3)
            return in_a_child(by_a_grandchild, 2).value

        results = pt.run(train, dict(), num_samples=2, max_workers=1, gpus_per_trial=0,
                         warm_start={warm_start})
        print([trial.metrics.get("value", trial.error) for trial in results])
    """)
    assert done.stdout == "[6, 6]\n"


def test_a_class_with_a_cached_property_can_be_sent():
    class Data:
        @functools.cached_property
        def rows(self):
            return []

    def train(config):
        (data := Data()).rows.append(1)
        return len(data.rows)

    assert sweeps.run(train).best.metrics["value"] == 1


def test_a_module_edited_during_the_sweep_gets_a_warning(monkeypatch, tmp_path):
    Path("edited_model.py").write_text("SIZE = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def train(config):
        import edited_model

        Path("edited_model.py").write_text("SIZE = 22")
        return edited_model.SIZE

    with pytest.warns(pt.SweepWarning, match="the module edited_model has changed"):
        sweeps.run(train, num_samples=2, max_workers=1, max_trials_per_worker=1)
