"""What spares workers' time must change no result."""

from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_script, write_script

import procpool_tune as pt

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
def test_imports_are_done_once_if_that_is_safe(helper, options, imports):
    noting = "import os\nif 'PROCPOOL_TUNE_SLOT' in os.environ: open('imports', 'a').write('x')\n"
    write_script(noting + helper, "helper.py")
    assert run_script(COUNTS_IMPORTS, options).stderr == ""
    # One more is the new import that the script's own is compared with.
    assert len(Path("imports").read_text()) in (imports, imports + 1)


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


def test_large_data_is_shared_and_no_trial_sees_another_s_writes():
    source = """
        import pandas, psutil, torch
        import procpool_tune as pt
        from support.sweeps import run

        data, words = torch.ones(25_000_000), [str(n) for n in range(5_000)]
        half, alias = torch.ones(100_000, dtype=torch.bfloat16), words
        view, layer = data[10:].view(-1, 10), torch.nn.Linear(300, 300)
        frame = pandas.DataFrame({"text": pandas.Series(words, dtype=object)})

        def train(config, ids):
            assert data.sum() == 25e6 and half.float().sum() == 1e5 and layer.weight.grad is None
            assert words is alias and len(words) == len(ids) == 5_000 and frame.text[1] == "1"
            view[0, 0] = half[0] = ids["new"] = 7
            words.pop()
            frame.loc[1, "text"] = "changed"
            layer(torch.ones(300)).sum().backward()
            assert data[10] == 7
            mine = [m for m in psutil.Process().memory_maps() if "procpool_tune-job" in m.path]
            return sum(m.rss for m in mine) > 1e8 > 100 * sum(m.anonymous for m in mine)

        fn = pt.with_parameters(train, ids={word: int(word) for word in words})
        for trial in run(fn, num_samples=3, max_workers=1):
            assert trial.metrics.get("value"), trial.error
        data.resize_(25_000_001)
        assert "resize a .clone()" in run(lambda config: half.resize_(200_000))[0].error
    """
    assert "Error" not in run_script(source).stderr


def test_data_that_is_slow_to_copy_gets_one_hint():
    rows = [{"n": [n]} for n in range(150_000)]
    with pytest.warns(pt.SweepWarning, match="@per_worker") as caught:
        sweeps.run(lambda config: len(rows), num_samples=6, max_workers=1, **sweeps.REUSE)
    assert len(caught) == 1
