"""`integrations.optuna.optimize` and `from-optuna`, on the real Optuna."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.samplers import GridSampler, RandomSampler, TPESampler
from support import sweeps
from support.processes import python, run_confined, run_script, start_script, write_script
from support.sweeps import barrier, statuses
from support.waiting import wait_for_file

import procpool_tune as pt
from procpool_tune.core import attempts
from procpool_tune.integrations import optuna as integration


def optimize(study, objective, n_trials=1, **options):
    defaults = {"progress": False, "gpus_per_trial": 0, "n_jobs": 1}
    return integration.optimize(study, objective, n_trials, **defaults | options)


def states(study):
    return [trial.state.name for trial in study.trials]


def rows(study):
    return [
        (t.params, t.values, t.state, t.user_attrs, t.intermediate_values) for t in study.trials
    ]


def conditional(trial):
    assert isinstance(trial, optuna.Trial) and isinstance(trial.study, optuna.Study)
    x = trial.suggest_float("x", 0, 1)
    if trial.suggest_categorical("kind", [None, "scaled", True]) == "scaled":
        x *= trial.suggest_int("scale", 1, 9, log=True)
    done = trial.study.get_trials(states=(optuna.trial.TrialState.COMPLETE,))
    trial.set_user_attr("seen", (trial.number, len(done), trial.params))
    for step in range(3):
        trial.report(np.float32(x + step), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return x


def two_objectives(trial):
    return (x := trial.suggest_float("x", 0, 1)), 1 - x


@pytest.mark.parametrize("options", [{}, sweeps.REUSE])
@pytest.mark.parametrize(
    ("objective", "sampler", "directions"),
    [
        (conditional, lambda: TPESampler(seed=0), ["minimize"]),
        (two_objectives, lambda: GridSampler({"x": [0, 0.5, 1]}, seed=0), ["minimize", "maximize"]),
    ],
)
def test_one_worker_gives_the_study_that_optuna_does(objective, sampler, directions, options):
    theirs, ours = (optuna.create_study(sampler=sampler(), directions=directions) for _ in "ab")
    called = []
    theirs.optimize(objective, 25)
    results = optimize(ours, objective, 25, callbacks=[lambda s, t: called.append(t)], **options)
    assert rows(ours) == rows(theirs) and called == ours.trials
    for sweep in (results, pt.load(results.path)):
        assert [trial.config for trial in sweep] == [trial.params for trial in ours.trials]
    assert [s == "stopped" for s in statuses(results)] == [s == "PRUNED" for s in states(ours)]
    assert not sweeps.records(results.path, "warning")


def test_a_pruned_trial_is_never_our_best():
    def objective(trial):
        trial.report(-9, 0)
        if trial.number:
            raise optuna.TrialPruned
        return 1

    assert optimize(optuna.create_study(), objective, 2).best.id == 0


def test_a_trial_that_breaks_a_constraint_is_never_our_best():
    def objective(trial):
        trial.set_constraint("limit", trial.number - 0.5)
        return -trial.number

    results = optimize(study := optuna.create_study(), objective, 2)
    assert results.best.id == study.best_trial.number == 0
    assert results[1].metrics["infeasible_value"] == -1


def test_a_side_thread_s_queries_neither_stop_the_clock_nor_make_new_trials():
    class Slow(optuna.pruners.NopPruner):
        def prune(self, study, trial):
            time.sleep(0.2)

    def objective(trial):
        threading.Thread(
            target=lambda: [trial.should_prune() for _ in range(9999)], daemon=True
        ).start()
        time.sleep(30 * trial.number)
        return 0

    optimize(study := optuna.create_study(pruner=Slow()), objective, 2, trial_timeout=2)
    assert states(study) == ["COMPLETE", "FAIL"]


def test_a_sampler_s_error_at_a_trial_s_end_is_raised():
    class Broken(RandomSampler):
        def after_trial(self, *arguments):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        optimize(study := optuna.create_study(sampler=Broken()), lambda trial: 1, 3)
    assert len(study.trials) == 1


def test_a_study_that_is_run_again_at_one_path_gets_a_folder_beside_it():
    paths = [optimize(optuna.create_study(), lambda trial: 1, path="out").path for _ in "ab"]
    assert [path.name for path in paths] == ["out", "out-2"]


def test_a_hang_a_crash_or_a_lack_of_memory_fails_one_trial_and_keeps_its_parameters():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number == 0:
            time.sleep(999)
        if trial.number == 1:
            os.abort()
        if trial.number == 2:
            raise MemoryError
        return "text" if trial.number == 3 else x

    study = optuna.create_study()
    results = optimize(study, objective, 5, n_jobs=2, trial_timeout=3)
    assert states(study) == ["FAIL"] * 4 + ["COMPLETE"]
    assert statuses(results) == ["timed_out", "crashed", "out_of_memory", "failed", "completed"]
    assert [trial.config for trial in results] == [trial.params for trial in study.trials]


def test_an_exception_ends_the_study_unless_it_is_caught():
    def objective(trial):
        return {0: 1, 2: 1}[trial.number]

    with pytest.raises(KeyError, match="In trial 1"):
        optimize(study := optuna.create_study(), objective, 3)
    assert states(study) == ["COMPLETE", "FAIL"]
    optimize(study := optuna.create_study(), objective, 3, catch=LookupError)
    assert states(study) == ["COMPLETE", "FAIL", "COMPLETE"]


def test_a_retry_keeps_its_trial_and_its_parameters():
    def objective(trial):
        with open("drawn", "a") as file:
            print(x := trial.suggest_float("x", 0, 1), file=file)
        return x / (pt.get_context().attempt - 1)

    optimize(study := optuna.create_study(), objective, max_retries=1)
    assert (
        Path("drawn").read_text().split() == [str(study.best_value)] * 2 and len(study.trials) == 1
    )


def test_stop_timeout_and_no_trials_end_a_study():
    def objective(trial):
        return trial.number == 2 and trial.study.stop() is None

    optimize(study := optuna.create_study(), objective, None)
    optimize(study, objective, 9, callbacks=[lambda study, trial: study.stop()])
    optimize(study, objective, None, timeout=0)
    optimize(study, objective, 0)
    assert states(study) == ["COMPLETE"] * 4


def test_a_callback_s_exception_is_raised_and_it_can_save_the_study():
    def save(study, trial):
        Path("study.pkl").write_bytes(pickle.dumps(study))
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        optimize(optuna.create_study(), lambda trial: 1, 9, callbacks=[save])
    assert states(pickle.loads(Path("study.pkl").read_bytes())) == ["COMPLETE"]


def test_the_sampler_s_time_is_not_the_trial_s(monkeypatch):
    class Slow(RandomSampler):
        def sample_independent(self, *arguments):
            time.sleep(2.5)
            return super().sample_independent(*arguments)

    monkeypatch.setattr(attempts, "BACKSTOP_SECONDS", -0.5)
    study = optuna.create_study(sampler=Slow())
    (trial,) = optimize(study, lambda trial: trial.suggest_int("x", 0, 1), trial_timeout=2)
    assert trial.status == "completed" and trial.duration < 2


def test_workers_run_side_by_side_and_a_large_reply_arrives():
    def objective(trial):
        barrier(2)
        return len(trial.study.user_attrs["large"])

    study = optuna.create_study()
    study.set_user_attr("large", "x" * 5_000_000)
    optimize(study, objective, 2, n_jobs=2)
    assert [trial.value for trial in study.trials] == [5e6, 5e6]


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_choices_may_be_any_objects():
    def objective(trial):
        assert trial.suggest_categorical("shape", [(1, 2)]) == (1, 2)
        assert trial.suggest_categorical("kind", [Path]) is Path
        return trial.suggest_categorical("fn", [lambda: 1, lambda: 2])()

    optimize(study := optuna.create_study(sampler=RandomSampler(0)), objective, 8)
    assert {trial.value for trial in study.trials} == {1, 2} and study.best_params["kind"] is Path


SCRIPT = """
    import sys, optuna
    study = optuna.create_study(storage="sqlite:///study.db", study_name="a", load_if_exists=True)
    best, seen = 9, []

    def note(x):
        seen.append(x)

    def objective(trial):
        global best
        {body}
        return len(study.trials)

    if __name__ == "__main__":
        study.optimize(objective, n_trials=int(sys.argv[1]), show_progress_bar=True)
        print([(trial.state.name, trial.value) for trial in study.trials])
"""
FROM_OPTUNA = ("-m", "procpool_tune", "from-optuna", "--no-progress")


def test_from_optuna_runs_a_script_whose_objective_reads_a_global_study():
    script = write_script(SCRIPT.replace('storage="sqlite:///study.db", ', "").format(body="pass"))
    done = python(*FROM_OPTUNA, "--path=out", script, 2)
    assert (
        done.stdout == "[('COMPLETE', 1.0), ('COMPLETE', 2.0)]\n" and "Warning" not in done.stderr
    )
    assert len(pt.load("out")) == 2


@pytest.mark.parametrize(("body", "name"), [("best = 1", "best"), ("note(1)", "seen")])
def test_a_write_to_an_outer_variable_is_warned_of(body, name):
    done = python(*FROM_OPTUNA, write_script(SCRIPT.format(body=body)), 1)
    assert f"Warning: a trial changed {name}. Each trial has its own copy" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_trial_stays_running_after_a_kill_but_another_process_s_trial_does(number):
    hangs = "if trial.number == 0: open('began', 'w'); __import__('time').sleep(999)"
    write_script(SCRIPT.format(body=hangs), "train.py")
    argv = [sys.executable, *FROM_OPTUNA, "train.py", "1"]
    launcher = f"import os; os.execv({argv[0]!r}, {argv})"
    with start_script(launcher) as process:
        wait_for_file("began")
        process.send_signal(number)
    study = optuna.load_study(study_name="a", storage="sqlite:///study.db")
    assert states(study) == ["RUNNING" if number == signal.SIGKILL else "FAIL"]
    study.ask()
    python(*FROM_OPTUNA, "train.py", 1)
    assert states(study) == ["FAIL", "RUNNING", "COMPLETE"]


def test_a_live_sweep_s_trial_is_not_failed_by_another_sweep():
    waits = "if trial.number == 0: open('began', 'w'); wait_for_file('go')"
    write_script(
        "    from support.waiting import wait_for_file" + SCRIPT.format(body=waits), "a.py"
    )
    with subprocess.Popen([sys.executable, *FROM_OPTUNA, "a.py", "1"]):
        wait_for_file("began")
        done = python(*FROM_OPTUNA, "a.py", 1)
        Path("go").touch()
    assert done.stdout == "[('RUNNING', None), ('COMPLETE', 2.0)]\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"scheduler": "asha"}, "the study decides that"), ({"trial_timout": 1}, "it takes path")],
)
def test_an_argument_that_has_no_use_is_refused_by_name(options, message):
    with pytest.raises(TypeError, match=message):
        optimize(optuna.create_study(), conditional, **options)


def test_run_names_optimize_when_it_is_given_an_optuna_objective():
    with pytest.raises(TypeError, match="integrations.optuna.optimize"):
        sweeps.run(two_objectives)
    assert "integrations.optuna.optimize" in sweeps.run(lambda t: two_objectives(t))[0].error


def test_without_optuna_the_error_names_the_extra():
    source = "import sys; sys.modules['optuna'] = None; import procpool_tune.integrations.optuna"
    assert "procpool-tune[optuna]" in run_script(source, expect=1).stderr


@pytest.mark.slow
def test_a_study_runs_on_ray():
    body = "trial.suggest_float('x', 0, 1); trial.number == 1 and __import__('os').abort()"
    script = write_script(SCRIPT.format(body=body))
    done = run_confined(*FROM_OPTUNA, "--backend=ray", "--max-workers=1", "--path=out", script, "3")
    assert done.stdout.endswith("[('COMPLETE', 1.0), ('FAIL', None), ('COMPLETE', 3.0)]\n")
    assert all("x" in trial.config for trial in pt.load("out"))
