"""Gaussian process regression, with a Matern 5/2 kernel and a length scale for each dimension.

The separate length scales (automatic relevance determination) let the model learn which dimensions
matter. The hyperparameters are the length scales, the signal variance, the noise, and the extra
noise of an extrapolated value. They are fitted by maximum a posteriori with L-BFGS-B, since their
priors keep the fit sensible when there are only a few results.

The gradient is written out by hand, so that the model needs only numpy and scipy and not torch. A
test checks it against finite differences.
"""

import math

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from .encoding import Array

# Each hyperparameter has a log-normal prior. These are its median, and the standard deviation of
# its logarithm.
_LENGTH, _LENGTH_SPREAD = 0.6, 0.7
"""The median length scale is this times the square root of the number of dimensions."""
_SHORT_LENGTH = 0.33
"""With this scale, the model assumes less about the configs between those that it has seen."""
_LENGTH_FOR_A_CHOICE = 1.4
"""Two options are as far apart as the ends of a range, and so need a longer scale."""
_LENGTH_FOR_UNCERTAINTY = 4.0
"""A long scale says that an early estimate is expected to be much like the final value."""
_SIGNAL, _SIGNAL_SPREAD = 3.0, 1.0
_NOISE, _NOISE_SPREAD = 0.001, 1.5
_ESTIMATE_NOISE, _ESTIMATE_NOISE_SPREAD = 0.1, 1.0
_LEAST_NOISE = 1e-6
_MOST_SPREADS = 4
_EVALUATIONS_AT_FIRST, _EVALUATIONS = 40, 12
_ROOT_5 = math.sqrt(5)


class GaussianProcess:
    """A model of one function of a config, which predicts its mean and its standard deviation.

    The hyperparameters are kept from one `fit` to the next, so that after the first fit a few steps
    of the optimiser are enough.
    """

    def __init__(self, is_ordered: Array, short_scales: bool = False) -> None:
        """Start from the priors. Rows to predict may lack the last columns, which are then 0."""
        length = _SHORT_LENGTH if short_scales else _LENGTH
        lengths = np.where(is_ordered, length, _LENGTH_FOR_A_CHOICE) * math.sqrt(len(is_ordered))
        self._is_ordered = np.append(is_ordered, True)
        width = len(self._is_ordered)
        self._prior = np.log([*lengths, _LENGTH_FOR_UNCERTAINTY, _SIGNAL, _NOISE, _ESTIMATE_NOISE])
        self._spread = np.array(
            [_LENGTH_SPREAD] * width + [_SIGNAL_SPREAD, _NOISE_SPREAD, _ESTIMATE_NOISE_SPREAD]
        )
        self._hyperparameters = np.zeros(width + 3)
        """The hyperparameters' logarithms, in standard deviations from their priors' medians."""
        self._evaluations = _EVALUATIONS_AT_FIRST

    def fit(self, rows: Array, values: Array, uncertainties: Array) -> None:
        """Fit the model. A value whose uncertainty is above 0 is only an estimate.

        Estimates get extra noise. Their errors also follow a pattern, as when every config with a
        low learning rate starts slowly. So the uncertainty is one more column of each row, along
        which the function may change. Predictions are for an uncertainty of 0.
        """
        rows = np.column_stack([rows, uncertainties])
        self._centre, self._scale = values.mean(), values.std() or 1.0
        self._rows, self._values = rows, (values - self._centre) / self._scale
        self._uncertainties = uncertainties
        gaps = rows.T[:, :, None] - rows.T[:, None, :]
        gaps[~self._is_ordered] = gaps[~self._is_ordered] != 0
        self._hyperparameters = minimize(
            self._negative_log_posterior,
            self._hyperparameters,
            args=(np.square(gaps, out=gaps).reshape(len(gaps), -1),),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-_MOST_SPREADS, _MOST_SPREADS)] * len(self._hyperparameters),
            options={"maxfun": self._evaluations, "ftol": 1e-4},
        ).x
        self._evaluations = _EVALUATIONS
        self._lengths, self._signal, noise, estimate_noise = self._unpack(self._hyperparameters)
        self._noises = noise + estimate_noise * uncertainties
        self._condition()

    def add_pending(self, rows: Array) -> None:
        """Assume that trials in flight will end as predicted (the kriging believer).

        The model then has nothing more to learn there, which steers the next suggestion elsewhere.
        """
        rows = self._padded(rows)
        values = (self.predict(rows)[0] - self._centre) / self._scale
        self._rows, self._values = np.vstack([self._rows, rows]), np.append(self._values, values)
        self._noises = np.append(self._noises, np.full(len(rows), 100 * _LEAST_NOISE))
        self._condition()

    def predict(self, rows: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation at each row, without the noise."""
        cross = self._covariance(self._padded(rows))
        explained = cross @ self._whitener.T
        variance = self._signal - np.einsum("ij,ij->i", explained, explained)
        mean = self._constant + cross @ self._weights
        return self._centre + self._scale * mean, self._scale * np.sqrt(np.maximum(variance, 1e-12))

    def _padded(self, rows: Array) -> Array:
        lacking = len(self._is_ordered) - rows.shape[1]
        return np.pad(rows, ((0, 0), (0, lacking))) if lacking else rows

    def _unpack(self, hyperparameters: Array) -> tuple[Array, float, float, float]:
        """Return the length scales, the signal variance, the noise, and an estimate's noise."""
        plain = np.exp(self._prior + self._spread * hyperparameters)
        return plain[:-3], plain[-3], plain[-2] + _LEAST_NOISE, plain[-1]

    def _covariance(self, rows: Array) -> Array:
        """Return the kernel between each of these rows and each row of the data."""
        ordered = self._is_ordered
        ours, theirs = (r[:, ordered] / self._lengths[ordered] for r in (rows, self._rows))
        squares = (ours**2).sum(1)[:, None] + (theirs**2).sum(1) - 2 * ours @ theirs.T
        for column in np.flatnonzero(~ordered):
            squares += (rows[:, [column]] != self._rows[:, column]) / self._lengths[column] ** 2
        distance = _ROOT_5 * np.sqrt(np.maximum(squares, 0))
        return np.asarray(self._signal * (1 + distance + distance**2 / 3) * np.exp(-distance))

    def _condition(self) -> None:
        """Precompute what `predict` needs from the data."""
        self._whitener, _ = _whitener(self._covariance(self._rows), self._noises)
        self._constant, self._weights = _solve(self._whitener.T @ self._whitener, self._values)

    def _negative_log_posterior(
        self, hyperparameters: Array, squared_gaps: Array
    ) -> tuple[float, Array]:
        """Return the value that `fit` minimises, and its gradient."""
        lengths, signal, noise, estimate_noise = self._unpack(hyperparameters)
        count = len(self._values)
        distance = _ROOT_5 * np.sqrt(lengths**-2 @ squared_gaps).reshape(count, count)
        decay = signal * np.exp(-distance)
        slope = (1 + distance) * decay
        covariance = slope + distance**2 / 3 * decay
        whitener, log_root = _whitener(covariance, noise + estimate_noise * self._uncertainties)
        inverse = whitener.T @ whitener
        constant, weights = _solve(inverse, self._values)
        # This is the derivative of the result with respect to the covariance matrix.
        by_covariance = (inverse - np.outer(weights, weights)) / 2
        by_length = 5 / 3 * (squared_gaps @ (by_covariance * slope).ravel()) / lengths**2
        by_noise = (
            (noise - _LEAST_NOISE) * by_covariance.trace(),
            estimate_noise * by_covariance.diagonal() @ self._uncertainties,
        )
        gradient = np.append(by_length, [np.vdot(by_covariance, covariance), *by_noise])
        cost = (
            (self._values - constant) @ weights / 2
            + log_root
            + hyperparameters @ hyperparameters / 2
        )
        return cost, gradient * self._spread + hyperparameters


def _whitener(covariance: Array, noises: Array) -> tuple[Array, float]:
    """Return the inverse of the Cholesky factor, and the logarithm of that factor's determinant."""
    factor, _ = lapack.dpotrf(covariance + np.diag(noises), lower=True, overwrite_a=True)
    return lapack.dtrtri(factor, lower=True)[0], np.log(factor.diagonal()).sum()


def _solve(inverse: Array, values: Array) -> tuple[float, Array]:
    """Return the likeliest constant mean, and the weight of each value in a prediction.

    This mean is by generalised least squares, in which a cluster of good trials counts about as
    one.
    """
    sums = inverse.sum(0)
    constant = sums @ values / sums.sum()
    return constant, inverse @ (values - constant)
