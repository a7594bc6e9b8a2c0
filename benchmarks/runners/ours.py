from work import TIMEOUT, WORKERS, arguments

import procpool_tune as pt

trials, fn, options = arguments()
options = {"num_samples": trials, "max_workers": WORKERS, "timeout": TIMEOUT, **options}
results = pt.run(fn, {"x": pt.uniform(0, 1)}, gpus_per_trial=0, **options)
assert f"{trials:,} completed" in repr(results)
