"""The `procpool-tune` command."""

import click

from .. import __version__
from . import doctor, from_ray, listing, logs, running, steering, sweeps

main = click.Group(
    commands=[
        running.run,
        listing.ls,
        logs.logs,
        *sweeps.COMMANDS,
        *steering.COMMANDS,
        doctor.doctor,
        from_ray.from_ray,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    help="Run a sweep file, look at a sweep, steer a running one, or check this machine.",
    epilog="Exit codes: 0 done; 1 no answer, with the reason on one line; 2 wrong usage.",
)
click.version_option(__version__)(main)
