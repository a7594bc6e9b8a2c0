"""The `procpool-tune` command."""

import click

from .. import __version__
from . import check, control, doctor, inspect_sweep, list_sweeps, serve, start_sweep

main = click.Group(
    commands=[
        check.check,
        start_sweep.run,
        list_sweeps.ls,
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
    epilog="The exit code is 0 on success, 1 if the command could not do its job, and 2 if it "
    "was used wrongly.",
)
click.version_option(__version__)(main)
