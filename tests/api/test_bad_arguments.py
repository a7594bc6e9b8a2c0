"""`run` refuses a bad argument before it creates anything, and says what to change."""

import argparse
import functools
from datetime import timedelta

import pytest
from support.sweeps import run

import procpool_tune as pt

CYCLIC_DICT = {}
CYCLIC_DICT["again"] = CYCLIC_DICT

BAD_SPACES = [
    (pt.loguniform(1, 0.1), "swap"),
    (pt.loguniform(0, 1), "above 0"),
    (pt.lograndint(-4, -1), "not their logarithms"),
    (pt.uniform(0, float("nan")), "finite"),
    (pt.uniform("0", 1), "not a number"),
    (pt.randint(3, 3), "upper bound is excluded"),
    (pt.randint(0.5, 3), "whole number"),
    (pt.quniform(0.1, 0.2, 1), "no multiple"),
    (pt.quniform(0, 1, 0), "q must be above 0"),
    (pt.randn(0, 0), "sd"),
    (pt.choice([]), "empty"),
    (pt.grid_search([]), "empty"),
    (pt.choice("relu"), "list of options"),
    (pt.sample_from(3), "needs a function"),
    (argparse.Namespace(x=pt.uniform(0, 1)), "inside a Namespace"),
    (CYCLIC_DICT, "32 levels"),
    (functools.reduce(lambda inner, _: [inner], range(5_000), pt.uniform(0, 1)), "32 levels"),
    (pt.choice(range(10**9)), "200,000"),
]

BAD_OPTIONS = [
    {"search": "bayes"},
    {"search": object()},
    {"scheduler": "ahsa"},
    {"timeout": -1},
    {"timeout": "10m"},
    {"timeout": timedelta(0)},
    {"stall_timeout": float("nan")},
    {"startup_timeout": 0},
    {"time_budget": -1},
    {"num_samples": 0},
    {"num_samples": 2.5},
    {"num_samples": None},
    {"mode": "minimize"},
    {"mode": ["min", "max"]},
    {"metric": 3},
    {"memory_limit": "lots"},
    {"max_workers": 0},
    {"gpus_per_trial": 1.5},
    {"gpus": [0]},
    {"cpus_per_trial": 0},
    {"max_retries": -1},
    {"max_trials_per_worker": 0},
    {"checkpoints_per_trial": 0},
    {"checkpoint_budget": "1 parsec"},
    {"warm_start": ["no_such_module"]},
    {"seed": -1},
    {"stop": 5},
    {"stop": {"loss": "low"}},
    {"resume": True},
    {"path": "/proc/nowhere"},
    {"path": "s3://bucket/sweep"},
    {"points_to_evaluate": [{"y": 1}]},
    {"points_to_evaluate": [{"x": 7}]},
    {"points_to_evaluate": {"x": 0.5}},
    {"progress": "yes"},
    {"rerun_script": "yes"},
    {"rerun_script": True},
    {"callbacks": [print]},
    {"backend": "dask"},
]


@pytest.mark.parametrize(("entry", "advice"), BAD_SPACES, ids=[advice for _, advice in BAD_SPACES])
def test_a_bad_space_entry_is_refused_with_its_key_and_advice(entry, advice, tmp_path):
    with pytest.raises((ValueError, TypeError), match=rf"space\['net'\]\['lr'\].*{advice}"):
        run(print, {"net": {"lr": entry}})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", BAD_OPTIONS, ids=lambda options: next(iter(options)))
def test_a_bad_argument_is_refused_by_name(options, tmp_path):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        run(print, {"x": pt.uniform(0, 1)}, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fn", ["train", lambda: 0, lambda config, data: 0])
def test_a_function_that_cannot_be_called_with_a_config_is_refused(fn):
    with pytest.raises(TypeError, match="fn must"):
        run(fn)


def test_an_existing_sweep_is_never_overwritten(tmp_path):
    run(lambda _: 1.0, path="out")
    before = (tmp_path / "out/journal.jsonl").read_bytes()
    with pytest.raises(ValueError, match="resume=True"):
        run(lambda _: 2.0, path="out")
    assert (tmp_path / "out/journal.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rank_by": "min"}, "rank_by must be"),
        ({"rank_by": "best", "metric": ["a", "b"]}, "needs one objective"),
        ({"confirm": pt.Confirm(), "scheduler": pt.PBT()}, "confirm cannot go with PBT"),
        ({"where": bool, "scheduler": pt.PBT()}, "where cannot be used with PBT"),
        ({"confirm": 3}, "such as Confirm"),
        ({"where": "x > 1"}, "where must be a function"),
        ({"constraints": ["ms < 5"]}, "<= or >="),
        ({"constraints": ["1 <= ms <= 5"]}, "<= or >="),
        ({"constraints": ["ms <= 5ms"]}, "one number"),
        ({"constraints": [bool]}, "a list of strings"),
        ({"rerun": ["failed"]}, "resume=True"),
        ({"rerun": ["running"]}, "statuses out of"),
    ],
)
def test_a_bad_ranking_filter_or_rerun_argument_is_refused_with_advice(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        run(repr, {"x": pt.uniform(0, 1)}, **options)
