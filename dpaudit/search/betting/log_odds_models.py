"""Models of the probability that a run is from the first side, in each bin of the pooled ranks."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, ndtri

from dpaudit.base.arrays import Array

BIN_COUNT = 64
# Standard deviations of the log-odds. The prior favours small ones, which take most runs to learn.
_AMPLITUDES = np.outer((1, -1), np.geomspace(0.3, 4.8, 7)).ravel()
_AMPLITUDE_PRIORS = np.tile((0.35, 0.23, 0.15, 0.1, 0.07, 0.04, 0.06), 2)
_SHIFT_PRIOR = 0.45
# The half-widths, in quantiles, of the windows in which the density is estimated.
_BANDWIDTHS = np.array([[0.04], [0.08], [0.16]])
_WINDOWS = np.clip(np.linspace(0, 1, BIN_COUNT + 1) + np.array([-_BANDWIDTHS, _BANDWIDTHS]), 0, 1)


class ModelFamily(NamedTuple):
    """One row per model. An advantage is a probability minus 1/2. Likelihoods cover both sides."""

    advantages: Array
    log_likelihoods: Array
    log_priors: Array


@functools.cache
def build_fixed_models() -> ModelFamily:
    """Return models of trends, changes of spread, tails, and local peaks and steps."""
    quantiles = (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT
    z_scores = ndtri(quantiles)
    models = [(0.06, z_scores), (0.04, np.tanh(3 * z_scores))]
    # A change of spread often comes with a shift, which moves its centre.
    for centre, prior in ((0.0, 0.14), (-0.4, 0.035), (0.4, 0.035)):
        models += [(prior, abs(z_scores - centre) ** power) for power in (1, 2)]
    for tail_masses in (quantiles, 1 - quantiles):
        models += [(0.015, tail_masses < mass) for mass in (1 / 32, 1 / 12, 1 / 4)]
    for width, prior in ((1 / 4, 0.012), (1 / 8, 0.005), (1 / 16, 0.002)):
        for centre in np.arange(0, 1.01, width).tolist():
            offsets = (quantiles - centre) / width
            peak = np.exp(-(offsets**2) / 2)
            models += [(prior, peak), (prior, np.tanh(4 * offsets) * peak)]
    priors, curves = map(np.array, zip(*models, strict=True))
    log_odds = _scale_to_amplitudes(curves)
    for _ in range(8):  # Solve for the intercepts that make both sides equally likely overall.
        log_odds -= 4 * (expit(log_odds).mean(axis=1, keepdims=True) - 0.5)
    return _build_family(log_odds, priors, 1 - _SHIFT_PRIOR)


def build_shift_models(ordered: list[Array], tolerances: list[float]) -> ModelFamily:
    """Return, for each sorted column, models in which one side is a translation of the other.

    For any noise, the log-odds are then proportional to the slope of the density against rank.
    The pooled values give that density long before the two sides can be distinguished.
    """
    limits = np.array(list(map(_compute_window_limits, ordered)))
    spans = limits[:, 1] - limits[:, 0]
    # A window has no density if it contains only one value, or a missing one.
    has_density = spans > np.maximum(tolerances, 1e-300)[:, None, None]
    density = np.where(has_density, (_WINDOWS[1] - _WINDOWS[0]) / spans, 0.0)[..., 1:-1]
    density /= density.max(axis=-1, keepdims=True) + 1e-300
    slopes = (_build_slope_operators() @ density[..., None])[..., 0]
    return _build_family(_scale_to_amplitudes(slopes), np.ones(len(_BANDWIDTHS)), _SHIFT_PRIOR)


def _compute_window_limits(ordered: Array) -> Array:
    # A repeated value gets its middle rank, so that discrete outputs have a density too.
    values, counts = np.unique(ordered, return_counts=True)
    return np.asarray(np.interp(_WINDOWS * len(ordered), counts.cumsum() - counts / 2, values))


@functools.cache
def _build_slope_operators() -> Array:
    """Return a matrix per bandwidth that maps densities at inner bin edges to smoothed slopes."""
    differences = np.diff(np.eye(BIN_COUNT + 1)[:, 1:-1], axis=0)
    sigmas = BIN_COUNT * _BANDWIDTHS.ravel() / 2
    return np.array([gaussian_filter1d(differences, sigma, axis=0) for sigma in sigmas])


def _scale_to_amplitudes(curves: Array) -> Array:
    centred = curves - curves.mean(axis=-1, keepdims=True)
    standardized = centred / (centred.std(axis=-1, keepdims=True) + 1e-100)
    log_odds = standardized[..., None, :] * _AMPLITUDES[:, None]
    return np.asarray(log_odds.reshape(*curves.shape[:-2], -1, BIN_COUNT))


def _build_family(log_odds: Array, curve_priors: Array, total_prior: float) -> ModelFamily:
    probabilities = expit(np.clip(log_odds, -5, 5))
    priors = np.outer(curve_priors, _AMPLITUDE_PRIORS).ravel()
    log_likelihoods = np.log(np.concatenate([probabilities, 1 - probabilities], axis=-1))
    log_priors = np.log(total_prior * priors / priors.sum())
    return ModelFamily(probabilities - 0.5, log_likelihoods, log_priors)
