"""Makes tests/fixtures/releases/COMMIT, by running a checkout of that release.

    git worktree add --detach /tmp/release COMMIT
    PYTHONPATH=/tmp/release:tests python -m support.release_fixtures

Run it once for each release. It refuses to write a release's fixtures again, since users' files
do not change either. Beside the pickles, `expected.json` has what the release itself said of them.
"""

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import cloudpickle

import procpool_tune as pt
from procpool_tune.integrations.ray_tune import tune

from . import released_program as program

ROOT = Path(__file__).parents[2]
CHECKOUT = Path(pt.__file__).parents[1]
QUIET = {"progress": False, "gpus_per_trial": 0, "max_workers": 1, "seed": 0}
COMMAND = ["echo", "loss={x:.3f}", "seed", "{seed}"]
SWEEP_FILE = """\
command: [echo, "${args}", "${args_json}"]
method: grid
metric: {name: loss}
parameters: {x: {values: [1, 2, 3, 4]}}
metrics: {loss: '--x=(\\S+)'}
gpus_per_trial: 0
max_workers: 1
"""


class RelativePaths(pickle.Pickler):
    """Makes paths relative, so that a test finds logs and checkpoints in its own folder."""

    def reducer_override(self, value):
        if isinstance(value, Path):
            return Path, (os.path.relpath(value) if value.is_relative_to(Path.cwd()) else "gone",)
        return NotImplemented


def save(name, value):
    with open(f"{name}.pkl", "wb") as file:
        RelativePaths(file, protocol=4).dump(value)


def make_names():
    """Functions and classes are pickled by the path of the module that defines them."""
    save("names", {name: getattr(pt, name) for name in pt.__all__})
    classes = {name: getattr(tune, name) for name in tune.__all__}
    save("ray_names", {name: item for name, item in classes.items() if isinstance(item, type)})


def make_space():
    space = {
        "uniform": pt.uniform(0, 1),
        "quniform": pt.quniform(0, 1, 0.25),
        "loguniform": pt.loguniform(0.01, 1),
        "qloguniform": pt.qloguniform(1, 100, 1),
        "randint": pt.randint(0, 9),
        "qrandint": pt.qrandint(0, 8, 2),
        "lograndint": pt.lograndint(1, 100),
        "qlograndint": pt.qlograndint(2, 100, 2),
        "randn": pt.randn(),
        "qrandn": pt.qrandn(0, 5, 1),
        "choice": pt.choice([None, {"depth": pt.randint(1, 4)}]),
        "grid_search": pt.grid_search(["a", "b"]),
        "sample_from": pt.sample_from(program.double),
    }
    save("space", space)
    return program.configs_of(space)


def make_results():
    space = {
        "case": pt.grid_search([1, 0, 2]),
        "kind": pt.choice([dict]),
        "layer": pt.sample_from(program.make_layer),
    }
    results = pt.run(program.train, space, metric="loss", path="sweep", **QUIET)
    save("results", results)
    save("trial", results.best)
    several = pt.run(program.train, space, metric=["loss", "size"], path="several", **QUIET)
    save("results_with_two_objectives", several)
    shutil.rmtree("several")
    if hasattr(pt, "Confirm"):
        options = {"confirm": pt.Confirm(1, 2), "constraints": ["size <= -1"], "rank_by": "best"}
        confirmed = pt.run(program.train, space, metric="loss", path="other", **options, **QUIET)
        save("results_with_confirm", confirmed)
        shutil.rmtree("other")
    return list(map(program.facts_of, results))


def make_options():
    """`run` leaves its working state in these objects, so they are saved after a sweep as well."""
    options = {
        "ASHA": {"scheduler": pt.ASHA(max_t=4, reduction_factor=2)},
        "HyperBand": {"scheduler": pt.HyperBand(max_t=4, reduction_factor=2)},
        "MedianStopping": {"scheduler": pt.MedianStopping(min_samples=1)},
        "PBT": {"scheduler": pt.PBT(interval=2, mutations={"x": pt.uniform(0, 1)})},
        "Plateau": {"stop": pt.Plateau(1, min_delta=0.3)},
        "Target": {"stop": pt.Target(0.9)},
        "OptunaSearcher": {"search": pt.OptunaSearcher()},
    }
    if hasattr(pt, "Confirm"):
        options["NoProgress"] = {"stop": pt.NoProgress(1)}
        options["Confirm"] = {"confirm": pt.Confirm(1, 2)}
    save("options", options)
    outcomes = {name: program.outcome_with(**given) for name, given in options.items()}
    # A used OptunaSearcher holds a study, whose pickle is Optuna's own affair.
    del options["OptunaSearcher"]
    save("used_options", options)
    return outcomes


def make_values():
    values = {
        "statuses": list(pt.Status),
        "decisions": list(pt.Decision),
        "restart": pt.Restart(3, {"x": 1}),
        "observation": pt.Observation(7, {"x": 0.5}, (1.5,), 3, True),
        "dimensions": [pt.Range(0, 1), pt.Normal(0, 1), pt.Options(3)],
        "errors": [pt.SweepError("a"), pt.ResourceError("b"), pt.SweepWarning("c")],
        "backend": pt.RayBackend(),
        "context": pt.get_context(),
        "with_parameters": pt.with_parameters(program.load_data, size=2),
    }
    if hasattr(pt, "per_worker"):
        values["per_worker"] = pt.per_worker(program.load_data)
        values["observation"].violations = (0.25,)
    save("values", values)


def make_search_cv():
    from scipy.stats import uniform
    from sklearn.dummy import DummyRegressor

    from procpool_tune.integrations.sklearn import SearchCV

    space = {"strategy": ["constant"], "constant": uniform(0, 5)}
    search = SearchCV(DummyRegressor(), space, cv=2, num_samples=3, **QUIET)
    save("search_cv", search.fit([[0], [1], [2], [3]], [1, 3, 1, 3]))
    return search.best_params_


def make_unfinished_sweeps():
    pt.run(program.descend, {"x": pt.uniform(0, 1)}, num_samples=4, path="function", **QUIET)
    cut_after_two_trials("function")
    if not hasattr(pt, "command"):
        return
    save("command", command := pt.command(COMMAND, metrics={"loss": r"loss=(\S+)"}))
    pt.run(command, {"x": pt.uniform(0, 1)}, num_samples=4, path="command", **QUIET)
    cut_after_two_trials("command")
    Path("sweep.yaml").write_text(SWEEP_FILE)
    arguments = ["-m", "procpool_tune", "run", "sweep.yaml", "--path=sweep_file"]
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    cut_after_two_trials("sweep_file")
    make_tuner()


def make_tuner():
    tuning = tune.TuneConfig(
        metric="loss",
        mode="min",
        num_samples=4,
        max_concurrent_trials=1,
        search_alg=tune.HyperOptSearch(random_state_seed=0),
        scheduler=tune.ASHAScheduler(max_t=2),
    )
    running = tune.RunConfig(
        name="tuner",
        storage_path=".",
        verbose=0,
        stop=tune.MaximumIterationStopper(2),
        failure_config=tune.FailureConfig(max_failures=1),
        checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
    )
    space = {"x": tune.uniform(0, 1), "width": tune.choice([8, 16]), "q": tune.quniform(0, 4, 2)}
    tune.Tuner(
        program.ray_trainable, param_space=space, tune_config=tuning, run_config=running
    ).fit()
    cut_after_two_trials("tuner")
    # These are the other searchers and schedulers that a tuner.pkl can hold.
    mutations = {"x": tune.uniform(0, 1)}
    others = {
        "optuna": {"search_alg": tune.ConcurrencyLimiter(tune.OptunaSearch(), 1)},
        "basic": {"search_alg": tune.BasicVariantGenerator()},
        "hyperband": {"scheduler": tune.HyperBandScheduler(max_t=2)},
        "median": {"scheduler": tune.MedianStoppingRule()},
        "pbt": {"scheduler": tune.PopulationBasedTraining(hyperparam_mutations=mutations)},
    }
    Path("ray_options.pkl").write_bytes(cloudpickle.dumps(others))


def cut_after_two_trials(folder):
    """Leaves what a kill would have, less the files that a resume does not read."""
    journal = Path(folder, "journal.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    ends = [number for number, line in enumerate(lines) if json.loads(line)["event"] == "end"]
    journal.write_text("".join(lines[: ends[1] + 1]))
    for path in Path(folder).iterdir():
        if path.name not in ("journal.jsonl", "tuner.pkl", ".trial_ids"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def hide_this_machine(folder):
    """A replacement has the length of what it replaces, since pickles hold lengths and offsets."""
    private = {str(folder), str(ROOT), str(CHECKOUT), sys.prefix, sys.base_prefix + "/lib"}
    for file in filter(Path.is_file, folder.rglob("*")):
        data = file.read_bytes()
        for text in sorted(private, key=len, reverse=True):
            data = data.replace(text.encode(), b"_" * len(text.encode()))
        file.write_bytes(data)


if __name__ == "__main__":
    commit = subprocess.check_output(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], text=True)[:7]
    if (target := ROOT / "tests/fixtures/releases" / commit).exists():
        sys.exit(f"{target} exists, and a release's fixtures are never written again")
    os.environ["PYTHONPATH"] = f"{CHECKOUT}{os.pathsep}{ROOT / 'tests'}"
    warnings.simplefilter("ignore", pt.SweepWarning)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make_names()
        make_values()
        make_unfinished_sweeps()
        expected = {
            "python": sys.version_info[:2],
            "configs": make_space(),
            "trials": make_results(),
            "outcomes": make_options(),
        }
        if hasattr(pt, "command"):
            expected["best_params"] = make_search_cv()
        Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        hide_this_machine(Path(scratch))
        shutil.copytree(scratch, target, ignore=shutil.ignore_patterns(".lock", "lock"))
