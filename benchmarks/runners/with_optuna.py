import multiprocessing

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from work import WORKERS, arguments

optuna.logging.set_verbosity(optuna.logging.ERROR)


def study():
    storage = JournalStorage(JournalFileBackend("optuna.log"))
    sampler = optuna.samplers.RandomSampler()
    return optuna.create_study(
        storage=storage, sampler=sampler, study_name="s", load_if_exists=True
    )


def serve(trials, fn):
    study().optimize(lambda trial: fn({"x": trial.suggest_float("x", 0, 1)})["loss"], trials)


if __name__ == "__main__":
    trials, fn, _ = arguments()
    study()
    for _ in range(WORKERS):
        multiprocessing.get_context("spawn").Process(
            target=serve, args=(trials // WORKERS, fn)
        ).start()
