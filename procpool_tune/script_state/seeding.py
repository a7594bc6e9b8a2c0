"""Gives each trial the random numbers that it should have, and imports no library to do so.

The global generators of `random`, numpy and torch are seeded from the trial's seed. Imports and
`per_worker` functions run under a fixed seed instead, so that they come out alike in every worker
and shift no trial's draws. Once CUDA has started, reading or seeding torch's GPU generators calls
it, and after a device-side assert every such call raises. So a library's import, which may happen
as an error is being handled, leaves those generators alone. That is what `on_gpus=False` asks for.

A module's `rng = np.random.default_rng()` takes its seed from the operating system, so every run of
a script draws other numbers. Forks of one template would all inherit one state, and repeats of a
config would be identical. So the generators that are seeded in that way during the imports are
noted, and each trial gives them new seeds. A generator with a seed of the user's is left alone.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..system.internals import ENTROPY_SOURCE
from .import_watch import ImportWatch

if TYPE_CHECKING:
    from random import Random

    from torch import Tensor

_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
SHARED = 0
"""The seed for imports and `per_worker` functions, which come out alike in every worker."""


def seed_all(seed: int, on_gpus: bool = True) -> None:
    """Seeds the global generators of the libraries that are loaded."""
    for name in _SEEDERS:
        if name in sys.modules:
            seed_one(name, seed, on_gpus)


def seed_one(name: str, seed: int, on_gpus: bool = True) -> None:
    """Seeds one module's global generator, if it has one."""
    if not _has_generator(name):
        return
    module = sys.modules[name]
    if name == "torch" and (not on_gpus or os.environ.get("CUDA_VISIBLE_DEVICES") == ""):
        # Seeding for every kind of device also takes fifty times as long.
        module = module.default_generator
    getattr(module, _SEEDERS[name])(seed)


@contextlib.contextmanager
def alike_in_every_worker(imports: ImportWatch, on_gpus: bool = True) -> Iterator[None]:
    """Runs a block under the shared seed, which also goes to libraries that it imports."""
    hook = partial(seed_one, seed=SHARED)
    seed_all(SHARED, on_gpus)
    imports.after.append(hook)
    try:
        yield
    finally:
        imports.after.remove(hook)


@contextlib.contextmanager
def apart_from_the_trial(imports: ImportWatch, trial_seed: int, on_gpus: bool) -> Iterator[None]:
    """Runs a block under the shared seed, and then restores the trial's generators."""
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
    """Returns a function that puts a module's global generator back in its present state."""
    module = sys.modules[name]
    if name == "random":
        return partial(module.setstate, module.getstate())
    if name == "numpy.random":
        return partial(module.set_state, module.get_state())
    if not on_gpus:
        return partial(module.set_rng_state, module.get_rng_state())
    states = module.cuda.get_rng_state_all() if module.cuda.is_initialized() else None
    return partial(_restore_torch, module, module.get_rng_state(), states)


def _restore_torch(torch: ModuleType, on_cpu: "Tensor", on_gpus: "list[Tensor] | None") -> None:
    torch.set_rng_state(on_cpu)
    # If CUDA has failed meanwhile, the error that matters is the user's own.
    with contextlib.suppress(RuntimeError):
        if on_gpus is None:
            # Nothing had been drawn there, so they go back to the seed that the trial last gave.
            torch.cuda.manual_seed_all(torch.initial_seed())
        else:
            torch.cuda.set_rng_state_all(on_gpus)


_FEWEST_BITS_OF_ENTROPY = 96
"""numpy takes 128 bits from the operating system. The seeds that people type are far shorter."""

_generators: dict[int, Any] = {}
"""The unseeded generators of this process, by id."""
_entropy: set[int] = set()
"""The random numbers that the operating system gave during the imports."""
_copies: list[Any] = []
"""The generators that were unpickled as new ones, and have not been given a seed since."""


@contextlib.contextmanager
def noting_seeds(imports: ImportWatch) -> Iterator[None]:
    """Notes how generators are seeded inside. Call `find_among` afterwards, for numpy's."""
    with contextlib.ExitStack() as stack:

        def after_import(name: str) -> None:
            if name == "random" and _standard_class():
                stack.enter_context(_noting_in(sys.modules[name]))

        # `random` is not imported for this, since a process that has it forks more slowly.
        after_import("random")
        imports.after.append(after_import)
        stack.callback(imports.after.remove, after_import)
        yield


@contextlib.contextmanager
def _noting_in(random: ModuleType) -> Iterator[None]:
    """Wraps the `random` module's seeding, and the entropy source that numpy also draws from."""
    kind = random.Random
    seed, setstate, urandom = kind.seed, kind.setstate, getattr(random, ENTROPY_SOURCE)

    def noting_seed(self: "Random", a: object = None, version: int = 2) -> None:
        seed(self, a, version)
        _generators.pop(id(self), None)
        if a is None:
            _generators[id(self)] = self

    def noting_setstate(self: "Random", state: object) -> None:
        setstate(self, state)
        _generators.pop(id(self), None)

    def noting_urandom(size: int) -> bytes:
        drawn: bytes = urandom(size)
        _entropy.add(int.from_bytes(drawn))
        return drawn

    kind.seed, kind.setstate = noting_seed, noting_setstate
    setattr(random, ENTROPY_SOURCE, noting_urandom)
    try:
        yield
    finally:
        kind.seed, kind.setstate = seed, setstate
        setattr(random, ENTROPY_SOURCE, urandom)


def find_among(objects: Iterable[object]) -> None:
    """Notes those of numpy's generators whose seed came from the operating system."""
    for generator in generators_in(objects) if _entropy else ():
        if _seed_of(generator) in _entropy and _follows_its_seed(generator):
            _generators[id(generator)] = generator


def generators_in(objects: Iterable[object]) -> list[object]:
    """Returns the objects that hold a generator's state. For numpy, that is the bit generator."""
    kinds = (_standard_class(), getattr(sys.modules.get("numpy.random"), "BitGenerator", ()))
    return [item for item in objects if issubclass(type(item), kinds)]


def is_unseeded(generator: object) -> bool:
    return id(generator) in _generators


def may_be_unseeded(generator: object) -> bool:
    """Guesses for one of the caller's generators, whose seeding nobody watched.

    Only numpy's remember their seeds, so any plain `random.Random` may be unseeded.
    """
    if isinstance(generator, _standard_class()):
        return type(generator) is _standard_class()
    return (_seed_of(generator) or 0).bit_length() > _FEWEST_BITS_OF_ENTROPY


def new_generator(kind: Callable[[], object]) -> object:
    """A job's pickle calls this in place of copying one of the caller's unseeded generators."""
    _copies.append(kind())
    return _copies[-1]


def reseed() -> None:
    """Gives every unseeded generator a new seed. Call it before each trial."""
    if not (_generators or _copies):
        return
    # A RandomState's pickle overwrites the state of the new generator inside it.
    copies, _copies[:] = _copies.copy(), []
    for generator in (*_generators.values(), *copies):
        if isinstance(generator, _standard_class()):
            generator.seed()
        else:
            generator.__setstate__(type(generator)().__getstate__())


def _standard_class() -> "type[Random] | tuple[()]":
    """Returns `random.Random` if it is loaded, or else a tuple that matches no object."""
    return getattr(sys.modules.get("random"), "Random", ())


def _seed_of(generator: object) -> int | None:
    """Returns None for a generator with no such seed, since a short draw of entropy can be 0."""
    seed = getattr(getattr(generator, "seed_seq", None), "entropy", None)
    return seed if type(seed) is int else None


def _follows_its_seed(generator: Any) -> bool:
    """Returns False for a generator that was made unseeded and then given a state.

    That is how numpy 1 copies one.
    """
    state = generator.state["state"]
    if "inc" in state:
        # The increment of a PCG generator depends on its seed, and on none of its draws.
        return bool(state["inc"] == type(generator)(generator.seed_seq).state["state"]["inc"])
    return not sys.modules["numpy"].__version__.startswith("1.")
