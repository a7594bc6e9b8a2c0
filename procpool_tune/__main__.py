"""`python -m procpool_tune`."""

from .cli import main

main(prog_name="procpool-tune")
