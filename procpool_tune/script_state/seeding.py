"""Seeds the global random generators that are loaded, and imports none.

Once CUDA has started, reading or seeding torch's GPU generators calls it, and after a device-side
assert every such call raises. So a library's import, which may happen as an error is being handled,
leaves those generators alone. That is what `on_gpus=False` asks for.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .import_watch import ImportWatch

_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
SHARED = 0
"""The seed for imports and `per_worker` functions, which come out alike in every worker."""


def seed_all(seed: int, on_gpus: bool = True) -> None:
    for name in _SEEDERS:
        if name in sys.modules:
            seed_one(name, seed, on_gpus)


def seed_one(name: str, seed: int, on_gpus: bool = True) -> None:
    """Does nothing for a module that has no generator."""
    if not _has_generator(name):
        return
    module = sys.modules[name]
    if name == "torch" and (not on_gpus or os.environ.get("CUDA_VISIBLE_DEVICES") == ""):
        # Seeding for every kind of device also takes fifty times as long.
        module = module.default_generator
    getattr(module, _SEEDERS[name])(seed)


@contextlib.contextmanager
def alike_in_every_worker(imports: ImportWatch, on_gpus: bool = True) -> Iterator[None]:
    hook = partial(seed_one, seed=SHARED)
    seed_all(SHARED, on_gpus)
    imports.after.append(hook)
    try:
        yield
    finally:
        imports.after.remove(hook)


@contextlib.contextmanager
def apart_from_the_trial(imports: ImportWatch, trial_seed: int, on_gpus: bool) -> Iterator[None]:
    """For what happens once in a worker: its draws are the same in each, and shift no trial's."""
    restorers = {name: _restorer(name, on_gpus) for name in _SEEDERS if _has_generator(name)}
    try:
        with alike_in_every_worker(imports, on_gpus):
            yield
    finally:
        for name in _SEEDERS:
            restorers.get(name, partial(seed_one, name, trial_seed))()


def _has_generator(name: str) -> bool:
    # A module that is halfway through its import, or a user's of the same name, has no seeder.
    return name in _SEEDERS and hasattr(sys.modules.get(name), _SEEDERS[name])


def _restorer(name: str, on_gpus: bool) -> Callable[[], None]:
    module = sys.modules[name]
    if name == "random":
        return partial(module.setstate, module.getstate())
    if name == "numpy.random":
        return partial(module.set_state, module.get_state())
    if not on_gpus:
        return partial(module.set_rng_state, module.get_rng_state())
    states = module.cuda.get_rng_state_all() if module.cuda.is_initialized() else None
    return partial(_restore_torch, module, module.get_rng_state(), states)


def _restore_torch(torch: Any, on_cpu: Any, on_gpus: Any) -> None:
    torch.set_rng_state(on_cpu)
    # If CUDA has failed meanwhile, the error that matters is the user's own.
    with contextlib.suppress(RuntimeError):
        if on_gpus is None:
            # Nothing had been drawn there, so they go back to the seed that the trial last gave.
            torch.cuda.manual_seed_all(torch.initial_seed())
        else:
            torch.cuda.set_rng_state_all(on_gpus)
