"""Estimates each parameter's effect on the trials' ranks, with the uncertainty of that estimate.

A single best fit to a few trials is mostly chance, and does not show that it is. So this is a
Bayesian model, and its result is some hundreds of *draws*: fits that are each plausible, given the
trials. A claim is safe if it holds in nearly all of them.

The model is additive: a trial's rank is the sum of one effect for each parameter, and noise. Ranks
are used in place of losses, so that a few diverging trials cannot dominate. The effect of a number
is a polynomial in its position in its range, and that of a choice is one level for each option. The
size of each effect has a wide prior, so the trials decide which are large. The draws come from a
Gibbs sampler, which draws each effect in turn, given the others.

An effect's size is measured over the parameter's whole range, and not over the values that were
tried, since a searcher that learns soon keeps an important parameter almost fixed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..space.dimensions import Options
from ..space.space import Choice, Constant, Number, Params, Space, walk

Array = NDArray[np.float64]

_CHAINS, _WARM_UP, _KEPT = 32, 15, 15
_SIZES = np.geomspace(0.03, 1.0, 10)
"""The standard deviations that an effect may have, with that of the ranks as 1."""
_DEGREE_WEIGHTS = np.array([1.0, 0.6, 0.25, 0.12])
"""How large each degree of a polynomial is expected to be. Smooth effects are the likelier."""
_NOISE_PRIOR_TRIALS, _NOISE_PRIOR_VARIANCE = 4, 0.3
_GRID = (np.arange(40) + 0.5) / 40


class Axis:
    """A parameter as the model sees it: as positions from 0 to 1, or as options with no order."""

    def __init__(self, node: Number | Choice) -> None:
        self.node = node
        options = list(node.children())
        values = [o.build({}, {}, ()) for o in options if isinstance(o, Constant)]
        are_numbers = len(values) == len(options) and {*map(type, values)} <= {int, float}
        self.numbers: list[float] = values if are_numbers else []
        """A choice's options, if all of them are numbers."""
        self._ranks = {number: rank for rank, number in enumerate(sorted(set(self.numbers)))}
        self.is_ordered = are_numbers

    def position(self, value: float) -> float:
        """Return the position of one of the parameter's values, which must be ordered."""
        if isinstance(dimension := self.node.dimension, Options):
            return (self._ranks[self.numbers[int(value)]] + 0.5) / len(self._ranks)
        return dimension.position(value)

    def whole_range(self) -> list[float]:
        """Return values that cover the range as random search would."""
        return [self.node.dimension.at(position) for position in _GRID.tolist()]


def polynomials(positions: Sequence[float] | Array) -> Array:
    """Return a row for each position, with Legendre's polynomials at their expected sizes."""
    degrees = np.arange(1, len(_DEGREE_WEIGHTS) + 1)
    columns = np.polynomial.legendre.legvander(2 * np.asarray(positions) - 1, degrees[-1])[:, 1:]
    weights = _DEGREE_WEIGHTS / np.linalg.norm(_DEGREE_WEIGHTS)
    return np.asarray(columns * np.sqrt(2 * degrees + 1) * weights)


class Effects(NamedTuple):
    """Draws of every parameter's effect. Each array has one row for each draw."""

    axes: list[Axis]
    variances: Array
    """For each parameter, the variance of its effect, with that of the ranks as 1."""
    coefficients: list[Array]
    """For an ordered parameter, these multiply `polynomials`. A lower effect is better."""
    fitted: Array
    """Unlike the others, this has one value for each trial: its expected rank, less the mean."""
    unexplained: float
    """The share of the ranks' variance that no effect explains."""


def as_shares(variances: Array) -> Array:
    """Scale each draw's variances so that they add up to 1."""
    return np.asarray(variances / np.maximum(variances.sum(1, keepdims=True), 1e-300))


def ranks(keys: Sequence[tuple[float, ...]]) -> Array:
    """Return each key's rank, from 0 to 1. Equal keys share a rank."""
    _, inverse, counts = np.unique(np.array(keys), axis=0, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[inverse.ravel()] / len(keys))


def fit(space: Space, params: Sequence[Params], keys: Sequence[tuple[float, ...]]) -> Effects:
    """Fit the model to trials that are given as their params and their keys, the lowest the best.

    The space must have a dimension. The same trials always give the same draws.
    """
    nodes = {node.name: node for node in walk(space.root) if isinstance(node, Number | Choice)}
    axes = list(map(Axis, nodes.values()))
    target = ranks(keys) - 0.5
    target /= target.std() or 1
    designs, covariances = zip(*(_design(axis, params) for axis in axes), strict=True)
    coefficients, noise = _draw(designs, target)
    variances = np.column_stack(
        [((c @ cov) * c).sum(1) for c, cov in zip(coefficients, covariances, strict=True)]
    )
    fitted = np.sum([x @ c.mean(0) for x, c in zip(designs, coefficients, strict=True)], axis=0)
    return Effects(axes, variances, coefficients, fitted, noise)


def _design(axis: Axis, params: Sequence[Params]) -> tuple[Array, Array]:
    """Return a parameter's columns for the trials, and their covariance over its whole range."""
    name, dimension = axis.node.name, axis.node.dimension
    active = [row for row, values in enumerate(params) if name in values]
    values = [params[row][name] for row in active]
    if axis.is_ordered:
        tried = polynomials(list(map(axis.position, values)))
        whole = polynomials(list(map(axis.position, axis.whole_range())))
        mean, covariance = whole.mean(0), np.cov(whole.T, bias=True)
    else:
        # Options that were never tried get no column, since there may be thousands of them.
        options, columns = np.unique(values or [0], return_inverse=True)
        tried = np.eye(len(options))[columns[: len(values)]]
        mean = np.full(len(options), 1 / len(options))
        covariance = np.diag(mean) - np.outer(mean, mean)
    design = np.zeros((len(params), len(mean)))
    # Centring keeps a conditional parameter from getting credit for the choice that activates it.
    design[active] = tried - mean
    return design, covariance * len(active) / len(params) * (dimension.size != 1)


def _draw(designs: Sequence[Array], target: Array) -> tuple[list[Array], float]:
    """Return draws of each design's coefficients, and the mean variance of the noise.

    Several chains run at once, one in each row. Each design is rotated so that its columns are
    orthogonal. Its coefficients are then independent, and its size can be drawn exactly.
    """
    rng, count = np.random.default_rng(0), len(target)
    # Removing each column's mean stands for an intercept.
    centred = [design - design.mean(0) for design in designs]
    squares, rotations = zip(*(np.linalg.eigh(x.T @ x) for x in centred), strict=True)
    rotated = [x @ rotation for x, rotation in zip(centred, rotations, strict=True)]
    current = [np.zeros((_CHAINS, x.shape[1])) for x in rotated]
    residuals, noise = np.tile(target, (_CHAINS, 1)), np.ones((_CHAINS, 1))
    kept: list[list[Array]] = []
    noises = []
    for _ in range(_WARM_UP + _KEPT):
        for index in rng.permutation(len(designs)):
            x, square = rotated[index], np.maximum(squares[index], 0)
            evidence = (residuals @ x + current[index] * square) / noise
            precisions = square / noise + _SIZES[:, None, None] ** -2
            odds = (evidence**2 / precisions - np.log(precisions * _SIZES[:, None, None] ** 2)) / 2
            # Adding Gumbel noise to log odds and taking the largest is a draw with those odds.
            size = (odds.sum(2) + rng.gumbel(size=odds.shape[:2])).argmax(0)
            precision = precisions[size, np.arange(_CHAINS)]
            new = evidence / precision + rng.normal(size=precision.shape) / np.sqrt(precision)
            residuals -= (new - current[index]) @ x.T
            current[index] = new
        total = (residuals**2).sum(1, keepdims=True) + _NOISE_PRIOR_TRIALS * _NOISE_PRIOR_VARIANCE
        noise = total / rng.chisquare(count - 1 + _NOISE_PRIOR_TRIALS, (_CHAINS, 1))
        kept.append(list(current))
        noises.append(noise.mean())
    by_design = zip(zip(*kept[_WARM_UP:], strict=True), rotations, strict=True)
    draws = [np.vstack(rounds) @ rotation.T for rounds, rotation in by_design]
    return draws, math.fsum(noises[_WARM_UP:]) / _KEPT
