"""Large data reaches trials without being copied for each, and stays private to each."""

import pytest
from support import sweeps
from support.processes import run_script

import procpool_tune as pt


@pytest.mark.needs_extras
def test_large_data_is_shared_and_no_trial_sees_what_another_wrote_to_it():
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


def test_a_large_constant_in_the_space_is_not_stored_for_each_trial(run):
    import numpy as np

    results = run(lambda c: c["data"].sum(), {"data": np.ones(12_500_000)}, num_samples=10)
    assert {trial.metrics["value"] for trial in results} == {12_500_000}
    assert (results.path / "journal.jsonl").stat().st_size < 20_000
