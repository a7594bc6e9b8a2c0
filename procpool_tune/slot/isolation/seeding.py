"""Seeds the global random generators that are loaded, and imports none."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .imports import ImportWatch

_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
SHARED = 0


def seed_all(seed: int) -> None:
    for name in _SEEDERS:
        if name in sys.modules:
            seed_one(name, seed)


def seed_one(name: str, seed: int) -> None:
    """Does nothing for a module that has no generator."""
    if not _has_generator(name):
        return
    module = sys.modules[name]
    if name == "torch" and os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        # Seeding for every kind of device takes fifty times as long.
        module = module.default_generator
    getattr(module, _SEEDERS[name])(seed)


@contextlib.contextmanager
def alike_in_every_worker(imports: ImportWatch) -> Iterator[None]:
    hook = partial(seed_one, seed=SHARED)
    seed_all(SHARED)
    imports.after.append(hook)
    try:
        yield
    finally:
        imports.after.remove(hook)


@contextlib.contextmanager
def apart_from_the_trial(imports: ImportWatch, trial_seed: int) -> Iterator[None]:
    """For what happens once in a worker: its draws are the same in each, and shift no trial's."""
    restorers = {name: _restorer(name) for name in _SEEDERS if _has_generator(name)}
    try:
        with alike_in_every_worker(imports):
            yield
    finally:
        for name in _SEEDERS:
            restorers.get(name, partial(seed_one, name, trial_seed))()


def _has_generator(name: str) -> bool:
    # A module that is halfway through its import, or a user's of the same name, has no seeder.
    return name in _SEEDERS and hasattr(sys.modules.get(name), _SEEDERS[name])


def _restorer(name: str) -> Callable[[], None]:
    module = sys.modules[name]
    if name == "random":
        return partial(module.setstate, module.getstate())
    if name == "numpy.random":
        return partial(module.set_state, module.get_state())
    on_gpus = module.cuda.get_rng_state_all() if module.cuda.is_initialized() else None
    return partial(_restore_torch, module, module.get_rng_state(), on_gpus)


def _restore_torch(torch: Any, on_cpu: Any, on_gpus: Any) -> None:
    torch.set_rng_state(on_cpu)
    if on_gpus is None:
        # Nothing had been drawn there, so they go back to the seed that the trial last gave.
        torch.cuda.manual_seed_all(torch.initial_seed())
    else:
        torch.cuda.set_rng_state_all(on_gpus)
