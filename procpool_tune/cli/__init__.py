"""The `procpool-tune` command."""

import click

from .. import __version__
from . import doctor, from_ray, sweeps

main = click.Group(
    commands=[*sweeps.COMMANDS, doctor.doctor, from_ray.from_ray],
    context_settings={"help_option_names": ["-h", "--help"]},
    help="Look at a sweep, whether it is running, finished or killed, or check this machine.",
    epilog="Exit codes: 0 done; 1 no answer, with the reason on one line; 2 wrong usage.",
)
click.version_option(__version__)(main)
