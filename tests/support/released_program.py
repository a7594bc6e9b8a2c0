"""The user's code that the pickles and sweeps in tests/fixtures/releases refer to.

The fixtures hold this module's name, its functions' names and checksums of their code. Add to it,
but do not move it or change those functions. It must run under every release that has fixtures.
"""

import tempfile
from pathlib import Path

import procpool_tune as pt


def double(config):
    return 2 * config["randint"]


def make_layer():
    """Returns a value that JSON cannot hold, so that only the pickle has it."""
    return frozenset({1, 2})


def load_data(size):
    return list(range(size))


def train(config):
    if config["case"] == 2:
        raise ValueError("diverged")
    print("hello")
    for step in (1, 2, 3):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step").write_text(str(step))
            pt.report(loss=config["case"] + 1 / step, size=-config["case"], checkpoint=folder)


def descend(config):
    saved = pt.get_checkpoint()
    for step in range(int((saved / "step").read_text()) + 1 if saved else 1, 5):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step").write_text(str(step))
            pt.report(loss=config["x"] + 1 / step, checkpoint=folder)


def ray_trainable(config):
    from procpool_tune.integrations.ray_tune import tune

    for step in (1, 2):
        tune.report({"loss": config["x"] + 1 / step})


def configs_of(space):
    """The configs that a seeded sweep draws from a space."""
    options = {"num_samples": 2, "seed": 0, "progress": False, "gpus_per_trial": 0}
    with tempfile.TemporaryDirectory() as folder:
        return [repr(trial.config) for trial in pt.run(len, space, path=folder, **options)]


def outcome_with(**options):
    """What a seeded sweep on one worker comes to, for a scheduler, a stop rule or a searcher."""
    options |= {"num_samples": 4, "seed": 0, "max_workers": 1, "metric": "loss"}
    options |= {"progress": False, "gpus_per_trial": 0}
    with tempfile.TemporaryDirectory() as folder:
        results = pt.run(descend, {"x": pt.uniform(0, 1)}, path=folder, **options)
        return [[trial.config["x"], str(trial.status), trial.step] for trial in results]


def facts_of(trial):
    """Everything that the first release could say of a trial, as text."""
    names = "id config status step metrics history best_metrics error log duration checkpoint"
    names += " best_checkpoint seed attempts gpus peak_gpu_memory parent lineage"
    facts = {name: getattr(trial, name) for name in names.split()}
    facts["error"] = facts["error"] and facts["error"].partition("\n")[0]
    for name in ("checkpoint", "best_checkpoint"):
        facts[name] = facts[name] and (facts[name] / "step").read_text()
    return {name: repr(value) for name, value in facts.items()}
