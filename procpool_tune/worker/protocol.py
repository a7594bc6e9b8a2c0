"""What a backend needs to start a keeper and give it orders, without importing one."""

import os

START = b"s"
"""Start a worker. It comes with the worker's ends of its channel and of its output pipe."""
KILL = b"k"


def keep(control: int, job: int, root: str, gpus: tuple[str, ...]) -> None:
    """A keeper process's whole life."""
    from .keeper import Keeper

    Keeper(control, job, root, gpus).serve()
    os._exit(0)
