"""An Optuna study with a random sampler, which the option `how` runs in one of four ways."""

import math
import multiprocessing

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from work import TIMEOUT, WORKERS, arguments

trials, fn, options = arguments()
optuna.logging.set_verbosity(optuna.logging.WARNING)


def objective(trial):
    return fn({"x": trial.suggest_float("x", 0, 1)})["loss"]


def new_study(is_stored):
    storage = JournalStorage(JournalFileBackend("study.log")) if is_stored else None
    sampler = optuna.samplers.RandomSampler()
    return optuna.create_study(
        storage=storage, sampler=sampler, study_name="a", load_if_exists=True
    )


def run_share(count):
    new_study(is_stored=True).optimize(objective, n_trials=count)


how = options["how"]
study = new_study(is_stored=how == "processes")
if how == "threads":
    study.optimize(objective, n_trials=trials, n_jobs=WORKERS)
elif how == "processes":
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        pool.map(run_share, [trials // WORKERS] * WORKERS, chunksize=1)
else:
    from procpool_tune.integrations.optuna import optimize

    reuse = {"max_trials_per_worker": math.inf} if how == "reuse" else {}
    optimize(
        study, objective, trials, n_jobs=WORKERS, trial_timeout=TIMEOUT, gpus_per_trial=0, **reuse
    )
assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * trials
