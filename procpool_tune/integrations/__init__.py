"""Connects other libraries to sweeps. Only the command line imports this package.

There is one module for each training framework, with a callback that reports its metrics. `sklearn`
has a search estimator, and `ray_tune` has Ray Tune's API. The paths of these modules are public.
"""
