"""A Gaussian process with a Matern 5/2 kernel, and a length for each dimension."""

import math

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from .encoding import Array

# The logarithms of the settings have normal priors: each one's median, and its spread.
_LENGTH, _LENGTH_SPREAD = 0.35, 1.0
"""The median is this times the root of the number of dimensions."""
_SIGNAL, _SIGNAL_SPREAD = 1.0, 1.0
_NOISE, _NOISE_SPREAD = 0.01, 2.0
_DOUBT, _DOUBT_SPREAD = 0.1, 1.0
_LEAST_NOISE = 1e-6
_MOST_SPREADS = 4
_EVALUATIONS_AT_FIRST, _EVALUATIONS = 40, 8
_ROOT_5 = math.sqrt(5)


class GaussianProcess:
    """It keeps its settings from one `fit` to the next, so that a few steps improve them."""

    def __init__(self, is_ordered: Array) -> None:
        """Rows may lack the last columns, which are then 0."""
        self._is_ordered = is_ordered
        width = len(is_ordered)
        self._prior = np.log([_LENGTH * math.sqrt(width)] * width + [_SIGNAL, _NOISE, _DOUBT])
        self._spread = np.array(
            [_LENGTH_SPREAD] * width + [_SIGNAL_SPREAD, _NOISE_SPREAD, _DOUBT_SPREAD]
        )
        self._settings = np.zeros(width + 3)
        """In spreads from the prior's median."""
        self._evaluations = _EVALUATIONS_AT_FIRST

    def fit(self, rows: Array, values: Array, doubts: Array) -> None:
        """A value with a doubt above 0 is an estimate, and is given noise in proportion."""
        self._centre, self._scale = values.mean(), values.std() or 1.0
        self._rows, self._values = rows, (values - self._centre) / self._scale
        self._doubts = doubts
        gaps = rows.T[:, :, None] - rows.T[:, None, :]
        gaps[~self._is_ordered] = gaps[~self._is_ordered] != 0
        self._settings = minimize(
            self._surprise,
            self._settings,
            args=(np.square(gaps, out=gaps).reshape(len(gaps), -1),),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-_MOST_SPREADS, _MOST_SPREADS)] * len(self._settings),
            options={"maxfun": self._evaluations, "ftol": 1e-4},
        ).x
        self._evaluations = _EVALUATIONS
        self._lengths, self._signal, noise, doubt = self._unpack(self._settings)
        self._noises = noise + doubt * doubts
        self._condition()

    def believe(self, rows: Array) -> None:
        """Take trials in flight to end as predicted, so that no more is to be learnt there."""
        rows = self._padded(rows)
        values = (self.predict(rows)[0] - self._centre) / self._scale
        self._rows, self._values = np.vstack([self._rows, rows]), np.append(self._values, values)
        self._noises = np.append(self._noises, np.full(len(rows), 100 * _LEAST_NOISE))
        self._condition()

    def predict(self, rows: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation, without noise."""
        cross = self._covariance(self._padded(rows))
        explained = cross @ self._whitener.T
        variance = self._signal - np.einsum("ij,ij->i", explained, explained)
        mean = self._level + cross @ self._weights
        return self._centre + self._scale * mean, self._scale * np.sqrt(np.maximum(variance, 1e-12))

    def _padded(self, rows: Array) -> Array:
        lacking = len(self._is_ordered) - rows.shape[1]
        return np.pad(rows, ((0, 0), (0, lacking))) if lacking else rows

    def _unpack(self, settings: Array) -> tuple[Array, float, float, float]:
        plain = np.exp(self._prior + self._spread * settings)
        return plain[:-3], plain[-3], plain[-2] + _LEAST_NOISE, plain[-1]

    def _covariance(self, rows: Array) -> Array:
        ordered = self._is_ordered
        ours, theirs = (r[:, ordered] / self._lengths[ordered] for r in (rows, self._rows))
        squares = (ours**2).sum(1)[:, None] + (theirs**2).sum(1) - 2 * ours @ theirs.T
        for column in np.flatnonzero(~ordered):
            squares += (rows[:, [column]] != self._rows[:, column]) / self._lengths[column] ** 2
        distance = _ROOT_5 * np.sqrt(np.maximum(squares, 0))
        return np.asarray(self._signal * (1 + distance + distance**2 / 3) * np.exp(-distance))

    def _condition(self) -> None:
        self._whitener, _ = _whitener(self._covariance(self._rows), self._noises)
        self._level, self._weights = _solve(self._whitener.T @ self._whitener, self._values)

    def _surprise(self, settings: Array, squared_gaps: Array) -> tuple[float, Array]:
        """The negative logarithm of the posterior, and its gradient."""
        lengths, signal, noise, doubt = self._unpack(settings)
        count = len(self._values)
        distance = _ROOT_5 * np.sqrt(lengths**-2 @ squared_gaps).reshape(count, count)
        decay = signal * np.exp(-distance)
        slope = (1 + distance) * decay
        covariance = slope + distance**2 / 3 * decay
        whitener, log_root = _whitener(covariance, noise + doubt * self._doubts)
        inverse = whitener.T @ whitener
        level, weights = _solve(inverse, self._values)
        pull = (inverse - np.outer(weights, weights)) / 2
        by_length = 5 / 3 * (squared_gaps @ (pull * slope).ravel()) / lengths**2
        by_noise = noise * pull.trace(), doubt * pull.diagonal() @ self._doubts
        gradient = np.append(by_length, [np.vdot(pull, covariance), *by_noise])
        surprise = (self._values - level) @ weights / 2 + log_root + settings @ settings / 2
        return surprise, gradient * self._spread + settings


def _whitener(covariance: Array, noises: Array) -> tuple[Array, float]:
    """The inverse of the Cholesky factor, and the logarithm of that factor's determinant."""
    factor, _ = lapack.dpotrf(covariance + np.diag(noises), lower=True, overwrite_a=True)
    return lapack.dtrtri(factor, lower=True)[0], np.log(factor.diagonal()).sum()


def _solve(inverse: Array, values: Array) -> tuple[float, Array]:
    """The likeliest constant mean, in which a cluster of good trials counts as one; the weights."""
    sums = inverse.sum(0)
    level = sums @ values / sums.sum()
    return level, inverse @ (values - level)
