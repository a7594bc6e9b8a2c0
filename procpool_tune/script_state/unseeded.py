"""Makes random generators that an import left unseeded draw afresh in each trial.

A module's `rng = np.random.default_rng()` takes its seed from the operating system, so every run of
a script draws other numbers. Forks of one template would all inherit one state, and repeats of a
config would be identical. So the generators that are seeded in that way during the imports are
noted, and each trial gives them new seeds. A generator with a seed of the user's is left alone.
"""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ..system.internals import ENTROPY_SOURCE
from .import_watch import ImportWatch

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
    """Note how generators are seeded inside. Call `find_among` afterwards, for numpy's."""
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
def _noting_in(random: Any) -> Iterator[None]:
    kind = random.Random
    seed, setstate, urandom = kind.seed, kind.setstate, getattr(random, ENTROPY_SOURCE)

    def noting_seed(self: Any, a: Any = None, version: int = 2) -> None:
        seed(self, a, version)
        _generators.pop(id(self), None)
        if a is None:
            _generators[id(self)] = self

    def noting_setstate(self: Any, state: Any) -> None:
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


def find_among(objects: Iterable[Any]) -> None:
    """Note those of numpy's generators whose seed came from the operating system."""
    for generator in generators_in(objects) if _entropy else ():
        if _seed_of(generator) in _entropy and _follows_its_seed(generator):
            _generators[id(generator)] = generator


def generators_in(objects: Iterable[Any]) -> list[Any]:
    """The objects that hold a generator's state. For numpy, that is the bit generator."""
    kinds = (_standard_class(), getattr(sys.modules.get("numpy.random"), "BitGenerator", ()))
    return [item for item in objects if issubclass(type(item), kinds)]


def is_unseeded(generator: Any) -> bool:
    return id(generator) in _generators


def may_be_unseeded(generator: Any) -> bool:
    """For a generator that was made with nobody watching. Only numpy's remember their seeds."""
    if isinstance(generator, _standard_class()):
        return type(generator) is _standard_class()
    return _seed_of(generator).bit_length() > _FEWEST_BITS_OF_ENTROPY


def new_generator(kind: Any) -> Any:
    """A job's pickle calls this in place of copying one of the caller's unseeded generators."""
    _copies.append(kind())
    return _copies[-1]


def reseed() -> None:
    """Call it before each trial."""
    if not (_generators or _copies):
        return
    # A RandomState's pickle overwrites the state of the new generator inside it.
    copies, _copies[:] = _copies.copy(), []
    for generator in (*_generators.values(), *copies):
        if isinstance(generator, _standard_class()):
            generator.seed()
        else:
            generator.__setstate__(type(generator)().__getstate__())


def _standard_class() -> Any:
    """`random.Random` if it is loaded, or else a tuple that matches no object."""
    return getattr(sys.modules.get("random"), "Random", ())


def _seed_of(generator: Any) -> int:
    seed = getattr(getattr(generator, "seed_seq", None), "entropy", 0)
    return seed if type(seed) is int else 0


def _follows_its_seed(generator: Any) -> bool:
    """False for one that was made unseeded and then given a state, as numpy 1 does to copy one."""
    state = generator.state["state"]
    if "inc" in state:
        # The increment of a PCG generator depends on its seed, and on none of its draws.
        return bool(state["inc"] == type(generator)(generator.seed_seq).state["state"]["inc"])
    return not sys.modules["numpy"].__version__.startswith("1.")
