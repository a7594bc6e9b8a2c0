"""The `procpool-tune` command."""

import click

from .. import __version__
from . import check, control, doctor, inspect_sweep, serve, start_sweep

main = click.Group(
    commands=[
        check.check,
        start_sweep.run,
        inspect_sweep.ls,
        inspect_sweep.logs,
        *inspect_sweep.COMMANDS,
        serve.serve,
        *control.COMMANDS,
        doctor.doctor,
        start_sweep.from_ray,
        start_sweep.from_wandb,
        start_sweep.from_optuna,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    help="Run a sweep file, look at a sweep, steer a running one, or check this machine.",
    epilog="Exit codes: 0 done; 1 no answer, with the reason on one line; 2 wrong usage.",
)
click.version_option(__version__)(main)
