"""Ray Tune, or with the option "ours", our Ray backend. Start it through benchmarks.loopback."""

import os
import time

import ray
from work import WORKERS, arguments

assert os.environ["RAY_USAGE_STATS_REPORT_URL"] == "disabled"
trials, fn, options = arguments()
paths = [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
ray.init(address="local", include_dashboard=False, num_cpus=WORKERS)
began = time.perf_counter()
if options.pop("ours", False):
    import procpool_tune as pt

    results = pt.run(
        fn, {"x": pt.uniform(0, 1)}, num_samples=trials, backend="ray", timeout=60, **options
    )
    assert [trial.status for trial in results] == ["completed"] * trials
else:
    from ray import tune

    results = tune.Tuner(
        fn,
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(num_samples=trials, **options),
        run_config=tune.RunConfig(storage_path=os.getcwd(), verbose=0),
    ).fit()
    assert len(results) == trials and not results.errors
print("seconds after ray.init:", time.perf_counter() - began)
