"""Random numbers that depend on their address alone, so that a resumed sweep draws the same."""

from collections.abc import Mapping
from typing import Any

from ..space.dimensions import Dimension
from ..space.nodes import Params
from ..space.space import Space

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def mix(seed: int, index: int) -> int:
    """Output number `index` of the SplitMix64 generator that starts at `seed`."""
    bits = (seed + (index + 1) * _GOLDEN) & _MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _MASK
    return bits ^ (bits >> 31)


def trial_seed(sweep_seed: int, trial_id: int) -> int:
    """31 bits, which every library accepts. An odd stride keeps a sweep's seeds distinct."""
    return (mix(sweep_seed, -1) + trial_id * 0x9E3779B1) % 2**31


class RandomDraws:
    """Random search. Draw number `index` is the same whatever was drawn before it."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._streams = {name: mix(seed, number) for number, name in enumerate(space.dimensions)}

    def draw(self, index: int, fixed: Mapping[str, Any]) -> Params:
        def pick(name: str, dimension: Dimension) -> float:
            return dimension.at((mix(self._streams[name], index) >> 11) / 2**53)

        return self._space.draw(pick, fixed)
