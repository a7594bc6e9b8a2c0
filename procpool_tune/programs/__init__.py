"""Programs as trials, and the files that describe their sweeps.

command.py turns a config into a command line, and validate.py checks it before the sweep begins.
In a worker, runner.py runs the program that launch.py starts, and metric_sources.py finds the
program's metrics. The hooks that run inside a Python program are in worker/program_site/.
"""
