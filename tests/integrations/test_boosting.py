"""The callbacks for XGBoost and LightGBM."""

import os

import pytest
from support.sweeps import run

import procpool_tune as pt

ROUNDS = 12


def boost(config):
    """Trains in the way that `how` names. With a large `eta`, the library stops early by itself."""
    import numpy as np

    x = np.random.default_rng(0).random((200, 3))
    y, how, params = x[:, 0] + np.sin(np.arange(200)) / 3, config["how"], {"eta": config["eta"]}
    every = {"retry": 2, "early": 5}.get(how, False)

    def crash(rounds):
        if how == "retry" and rounds == 5 and pt.get_context().attempt == 1:
            os._exit(1)

    if config["library"] == "xgboost":
        import xgboost as xgb

        from procpool_tune.integrations import xgboost as ours

        class Crash(xgb.callback.TrainingCallback):
            def before_iteration(self, model, epoch, evals_log):
                crash(epoch)

        calls = [Crash(), ours.ReportCallback({"loss": "test-rmse"}, checkpoint=every)]
        data, test = xgb.DMatrix(x[:100], y[:100]), [(xgb.DMatrix(x[100:], y[100:]), "test")]
        if how == "cv":
            return {"rounds": len(xgb.cv(params, data, ROUNDS, callbacks=calls))}
        more = {"early_stopping_rounds": 2 if how == "early" else None, "evals": test}
        left, start = ROUNDS - ours.rounds_done(), ours.checkpoint_file()
        model = xgb.train(params, data, left, xgb_model=start, callbacks=calls, **more)
        return {"rounds": model.num_boosted_rounds()}
    import lightgbm as lgb

    from procpool_tune.integrations import lightgbm as ours

    calls = [
        lambda env: crash(env.iteration),
        ours.ReportCallback({"loss": "valid-l2"}, checkpoint=every),
    ]
    calls += [lgb.early_stopping(2)] * (how == "early")
    params, data = (
        params | {"verbose": -1, "min_data": 2, "metric": "l2"},
        lgb.Dataset(x[:100], y[:100]),
    )
    if how == "cv":
        return {
            "rounds": len(
                lgb.cv(params, data, ROUNDS, stratified=False, callbacks=calls)["valid l2-mean"]
            )
        }
    left, start = ROUNDS - ours.rounds_done(), ours.checkpoint_file()
    valid = {"valid_sets": [lgb.Dataset(x[100:], y[100:])], "valid_names": ["valid"]}
    return {
        "rounds": lgb.train(
            params, data, left, init_model=start, callbacks=calls, **valid
        ).num_trees()
    }


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_each_round_is_reported_once_however_training_runs_or_ends(library):
    def stop(trial, metrics):
        return trial.config["how"] in ("cv", "stop") and trial.step == 4

    space = {"library": library, "how": pt.grid_search(["plain", "retry", "cv", "stop", "early"])}
    space["eta"] = pt.sample_from(lambda config: 0.9 if config["how"] == "early" else 0.1)
    results = run(
        boost, space, metric="loss", stop=stop, max_retries=1, max_workers=1, warm_start=[library]
    )
    assert [trial.error for trial in results] == [None] * 5
    plain, retried, cv, stopped, early = (
        [r["loss"] for r in t.history if "loss" in r] for t in results
    )
    assert len(plain) == ROUNDS and retried == pytest.approx(plain) and results[1].attempts == 2
    assert stopped == plain[:4] and len(cv) == 4
    assert [results[n].metrics["rounds"] for n in (1, 3)] == [ROUNDS, 4]
    assert results[2].metrics["rounds"] in (3, 4) and len(early) == early.index(min(early)) + 3
