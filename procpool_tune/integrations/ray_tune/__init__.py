"""Ray Tune's API, translated onto `procpool_tune.run`.

docs/details/ray-tune.md says what differs.

A script uses it in one of two ways. It can replace `from ray import tune` with
`from procpool_tune.integrations.ray_tune import tune`. Or it can run unchanged under
`procpool-tune from-ray`, which makes `import ray` give this package (see modules.py).

Where Ray's meaning differs from procpool_tune's, the translation keeps Ray's. An option that would
change results and cannot be honoured raises, and is never ignored (see unsupported.py).

    tune.py         lists every supported name
    tuner.py        has `Tuner` and `tune.run`, where a script starts
    experiment.py   turns their arguments into one call of `run`
    in_trial.py     runs in a worker, around the script's function
    results.py      shows the sweep as Ray's results

`Tuner.restore` unpickles a script's space, configs, searcher, scheduler, stoppers and callbacks, so
the attributes of these classes are a stored format.
"""

from . import tune

__all__ = ["tune"]
