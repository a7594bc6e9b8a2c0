"""Each module is one command: `python -m benchmarks.NAME`. docs/ holds their figures."""
