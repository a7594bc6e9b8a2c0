"""Sweeps a shell script: which of gzip's levels makes Python's argparse.py smallest?"""

import argparse
from pathlib import Path

import procpool_tune as pt

compress = pt.command([Path(__file__).with_name("compress.sh"), "{level}", Path(argparse.__file__)])
results = pt.run(compress, {"level": pt.grid_search(range(1, 10))}, timeout=30, gpus_per_trial=0)
print(f"{results.best.metrics['bytes']} bytes at level {results.best.config['level']}")
