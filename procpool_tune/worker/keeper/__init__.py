"""The processes that start and end workers: the keeper and the template. Neither runs a trial."""

import os


def main(control: int, job: int, shared_state: int, root: str, gpus: tuple[str, ...]) -> None:
    """Run a keeper in this new process. The first three arguments are file descriptors."""
    # The supervisor imports this function to name it, and should not pay for a worker's imports.
    from .keeper import Keeper

    Keeper(control, job, shared_state, root, gpus).serve()
    os._exit(0)
