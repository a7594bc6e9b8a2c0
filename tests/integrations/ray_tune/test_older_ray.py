"""Names that scripts from earlier versions of Ray still use."""

from pathlib import Path

import pytest

import procpool_tune as pt
from procpool_tune.integrations.ray_tune import tune

QUIET = {"storage_path": "results", "verbose": 0}


def test_a_class_from_before_ray_1_gets_back_the_file_that_it_saved():
    class Old(tune.Trainable):
        def _setup(self, config):
            self.count = config["start"]

        def _train(self):
            self.count += 1
            return {"count": self.count}

        def _save(self, folder):
            Path(folder, "count").write_text(str(self.count))
            return str(Path(folder, "count"))

        def _restore(self, file):
            self.count = int(Path(file).read_text())

    experiment = tune.Experiment("old", Old, config={"start": 10}, stop={"count": 13})
    (trial,) = tune.run(experiment, **QUIET).trials
    (again := Old({"start": 0})).restore(trial.checkpoint)
    assert (trial.last_result["training_iteration"], again.count) == (3, 13)


def test_underscored_methods_are_only_helpers_in_a_class_that_has_step():
    class New(tune.Trainable):
        def step(self):
            return {"loss": self._train(2)}

        def _train(self, epochs):
            return epochs

        def _setup(self):
            raise AssertionError

    assert New().train()["loss"] == 2


def test_results_from_track_log_reach_a_stopper_that_ends_the_sweep_at_a_plateau():
    stop = tune.ExperimentPlateauStopper("loss", top=3, patience=2)
    options = {"num_samples": 20, "max_concurrent_trials": 1, "stop": stop, **QUIET}
    frames = tune.run(lambda config: tune.track.log(loss=1), **options).fetch_trial_dataframes()
    assert [list(frame["loss"]) for frame in frames.values()] == [[1]] * 4


def test_restoring_a_searcher_by_itself_is_refused_in_favour_of_tuner_restore():
    with pytest.raises(NotImplementedError, match=r"Tuner\.restore"):
        tune.HyperOptSearch().restore_from_dir("results")


def test_restoring_a_name_that_was_used_twice_says_which_is_the_latest():
    for _ in range(2):
        tune.run(lambda config: 1, name="same", **QUIET)
    with pytest.warns(pt.SweepWarning, match="same-2"):
        tune.Tuner.restore("results/same", lambda config: 1)
