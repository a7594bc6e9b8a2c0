"""Where a keeper process begins. A backend can name it without importing a worker's code."""

import os


def keep(control: int, job: int, shared_state: int, root: str, gpus: tuple[str, ...]) -> None:
    from .keeper import Keeper

    Keeper(control, job, shared_state, root, gpus).serve()
    os._exit(0)
