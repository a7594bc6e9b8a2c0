"""Finds a row of high merit, by sampling: that works on choices, steps and conditions alike."""

import itertools
from collections.abc import Callable

import numpy as np

from .cube import Array, Cube

_SCATTERED, _NEAR_THE_BEST, _EACH_ROUND, _KEPT = 400, 300, 200, 6
_DIGITS = 9
"""A range's end comes back from a config as almost 1, and is the same place."""
_STRIDES = (0.2, 0.08, 0.025)


class Climber:
    def __init__(
        self,
        cube: Cube,
        fixed: Array,
        dice: np.random.Generator,
        allows: Callable[[Array], bool] | None,
    ) -> None:
        """`fixed` has NaN where a row may vary."""
        self._cube = cube
        self._fixed = fixed
        self._dice = dice
        self._allows = allows

    def climb(self, merit: Callable[[Array], Array], starts: Array, tried: Array) -> Array:
        """`starts` are good rows, which may have NaNs. The result is in `tried` only if all are."""
        near = self.near(starts, _NEAR_THE_BEST, _STRIDES[0])
        leaders = self._best_of(np.vstack([self.scattered(_SCATTERED), near]), merit, tried)
        for stride in _STRIDES:
            rows = np.vstack([leaders, self.near(leaders, _EACH_ROUND, stride)])
            leaders = self._best_of(rows, merit, tried)
        return np.asarray(leaders[0])

    def pick(self, merit: Callable[[Array], Array], draws: int, tried: Array) -> Array:
        """The best of that many random draws."""
        return np.asarray(self._best_of(self.scattered(draws), merit, tried)[0])

    def scattered(self, count: int) -> Array:
        return self._pinned(self._cube.at(self._dice.random((count, self._cube.width))))

    def near(self, starts: Array, count: int, stride: float, share: float | None = None) -> Array:
        """Each moves in about that share of its dimensions: by default, in a few or in many."""
        dice, anywhere = self._dice, self.scattered(count)
        rows = starts[dice.integers(len(starts), size=count)]
        rows = np.where(np.isnan(rows), anywhere, rows)
        chances = dice.random(rows.shape)
        shares = share or dice.random((count, 1))
        moves = (chances < shares) | (chances == chances.min(1, keepdims=True))
        nudged = np.clip(rows + stride * dice.standard_t(3, rows.shape), 0, 1)
        switched = np.where(dice.random(rows.shape) < 0.3, anywhere, rows)
        return self._pinned(
            np.where(moves, np.where(self._cube.is_ordered, nudged, switched), rows)
        )

    def _best_of(self, rows: Array, merit: Callable[[Array], Array], tried: Array) -> Array:
        modelled, fingerprint = self._cube.as_modelled(rows), self._dice.random(self._cube.width)
        taken = (self._cube.as_modelled(tried).round(_DIGITS) * fingerprint).sum(1)
        prints, distinct = np.unique(
            (modelled.round(_DIGITS) * fingerprint).sum(1), return_index=True
        )
        merits = merit(modelled[distinct]) - 1e9 * np.isin(prints, taken)
        ranked = rows[distinct[np.argsort(-merits)]]
        allowed = (
            list(itertools.islice(filter(self._allows, ranked), _KEPT)) if self._allows else []
        )
        return np.asarray(allowed or ranked[:_KEPT])

    def _pinned(self, rows: Array) -> Array:
        return np.where(np.isnan(self._fixed), rows, self._fixed)
