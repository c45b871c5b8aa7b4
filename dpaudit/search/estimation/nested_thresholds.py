"""Nested thresholds of one score, since the search has too few hits to choose one in a far tail.

Nested events share their runs and cost only alpha. The privacy loss is modelled as a curve that
rises with the score and may reach a plateau. Each such curve adds its posterior probability to the
share of its best threshold.
"""

from dataclasses import replace

import numpy as np
from scipy.special import log_expit, ndtri, softmax

from dpaudit.base.arrays import Array
from dpaudit.bounds.rates import Rates
from dpaudit.learners.logistic import fit_logistic
from dpaudit.search.estimation.estimate import Estimate
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.verify import Prediction

# Each threshold has this share of the hits of the previous one, for these many steps either way.
_HIT_RATIO, _INNER_STEPS, _OUTER_STEPS = 0.7, 4, 18
# The prior probability that the loss has no plateau, and the possible widths of the transition.
_NO_PLATEAU_PRIOR, _TRANSITION_WIDTHS = 0.3, (0.02, 0.15, 0.35)
# The model is misspecified, so its likelihood is raised to this power.
_LIKELIHOOD_EXPONENT = 0.7
_MIN_SHARE = 0.1
# At this privacy loss, an extrapolation gets half of its full weight.
_HALF_WEIGHT_LOSS = 0.25


def select_nested_thresholds(
    estimate: Estimate, parameter: str, forecast: Forecast
) -> list[Prediction]:
    """Return events nested with `estimate`, sorted by the probability of giving the best bound."""
    indices, rates = _list_nested_events(estimate)
    base = indices.index(estimate.index)
    shares, expected_hits = np.zeros(len(indices)), rates.other_hits
    if curves := _fit_loss_curves(rates):
        other_hits, posterior = curves
        bounds = _predict_curve_bounds(estimate, rates, other_hits, parameter, forecast)
        np.add.at(shares, bounds.argmax(axis=1), posterior)
        expected_hits = posterior @ other_hits
    if parameter == "epsilon" and rates.hits[base] > 0.6 * rates.runs[base]:
        # Few runs favour a frequent event, but the loss usually peaks at or beyond the median.
        uncertainty = 1 / (1 + rates.other_hits[base] / 25)
        shares[np.abs(rates.hits / rates.runs - 0.5).argmin()] += 2 * uncertainty
    # The estimate's own threshold is always tested, in case every curve is wrong.
    shares[base] += 1.01 * _MIN_SHARE * max(shares.sum(), 1)
    # If the neighbour's hits end earlier than the curves predict, its support may end there.
    unobserved = np.flatnonzero(rates.other_hits == 0)
    if unobserved.size and (rates.other_hits[base] <= 3 or expected_hits[unobserved[0]] > 4):
        shares[unobserved[:4:2]] += 0.4 * shares.max()
    shares = _merge_close_shares(shares, rates.hits)
    predicted = rates._replace(other_hits=np.where(rates.other_hits > 0, expected_hits, 0))
    build_event = estimate.thresholds.build_event
    return [
        Prediction(build_event(indices[i]), predicted.get_item(i), float(shares[i]))
        for i in np.argsort(-shares, kind="stable").tolist()
        if shares[i] >= 0.8 * _MIN_SHARE * shares.sum()
    ]


@np.errstate(all="ignore")
def extrapolate_estimate(estimate: Estimate, forecast: Forecast) -> Estimate:
    """Raise `estimate.low` by up to half of the gain that the curves predict for other cuts."""
    if not estimate.low:
        return estimate
    indices, rates = _list_nested_events(estimate)
    if not (curves := _fit_loss_curves(rates)):
        return estimate
    other_hits, posterior = curves
    headline = forecast.claim.headline
    bounds = posterior @ _predict_curve_bounds(estimate, rates, other_hits, headline, forecast)
    gain = float(bounds.max() - bounds[indices.index(estimate.index)])
    # At a small loss the curves fit only sampling error, so the gain reflects only the prior.
    loss = np.log((estimate.rates.hits + 1) / (estimate.rates.other_hits + 1))
    weight = loss**4 / (loss**4 + _HALF_WEIGHT_LOSS**4)
    return replace(estimate, low=estimate.low + float(weight) * gain / 2)


def _predict_curve_bounds(
    estimate: Estimate, rates: Rates, other_hits: Array, parameter: str, forecast: Forecast
) -> Array:
    """Return the bound for each curve and threshold, assuming that the curve is exact."""
    scale = 100 * forecast.runs / rates.runs[0]
    exact = Rates(rates.hits * scale, rates.runs * scale, other_hits * scale, rates.runs * scale)
    return forecast.predict_bound(parameter, exact, estimate.pair.distance, 0)


def _list_nested_events(estimate: Estimate) -> tuple[list[int], Rates]:
    """Return the indices and rates of events nested with `estimate`, by decreasing hits."""
    thresholds, base = estimate.thresholds, estimate.index
    is_above, is_flipped = thresholds.is_above, thresholds.is_flipped
    is_nested = (is_above == is_above[base]) & (is_flipped == is_flipped[base])
    hits, run_counts, other_hits, _ = thresholds.rates
    # Among events with equal hits, this order prefers the minimum hits on the neighbour.
    nested = np.flatnonzero(is_nested)[np.argsort(other_hits[is_nested], kind="stable")]
    edge_hits = np.where(other_hits[nested] == 0, hits[nested], 0).max()
    targets = np.append(
        edge_hits, hits[base] * _HIT_RATIO ** np.arange(-_INNER_STEPS, _OUTER_STEPS)
    )
    by_hits = {hits[base]: base}
    for index in nested[np.abs(hits[nested] - targets[:, None]).argmin(axis=1)].tolist():
        if 3 <= hits[index] <= 0.97 * run_counts[index]:
            by_hits.setdefault(hits[index], index)
    indices = [by_hits[count] for count in sorted(by_hits, reverse=True)]
    return indices, Rates(*(counts[indices] for counts in thresholds.rates))


def _fit_loss_curves(rates: Rates) -> tuple[Array, Array] | None:
    """Return each curve's expected hits on the neighbour, and its posterior probability."""
    if len(rates.hits) < 3 or rates.other_hits[0] < 3:
        return None
    # These are the counts between consecutive thresholds, located by their normal quantiles.
    first, second = (np.maximum(-np.diff(h, append=0), 0) for h in (rates.hits, rates.other_hits))
    quantiles = -ndtri(np.clip((rates.hits - first / 2) / rates.runs, 1e-9, 1 - 1e-9))
    plateaus = -ndtri(rates.hits / rates.runs * (1 - 1e-9))[:, None]
    curves = np.vstack(
        [-w * np.logaddexp(-quantiles / w, -plateaus / w) for w in _TRANSITION_WIDTHS]
    )
    # With a ridge of 1, the factors 10 and 3 are the prior deviations of intercept and slope.
    design = np.stack([np.full_like(curves, 10), 3 * (curves - curves[:, :1])], axis=1)
    weights = fit_logistic(design, first, first + second, ridge=1.0, iterations=8)
    log_odds = (weights[:, None] @ design)[:, 0]
    # Additive noise is centred on the answer, so a plateau seldom starts before the median.
    prior = np.where(rates.hits > 0.6 * rates.runs, 0.03, 1.0)
    prior *= (1 - _NO_PLATEAU_PRIOR) / prior.sum()
    prior[-1] += _NO_PLATEAU_PRIOR
    log_likelihoods = log_expit(log_odds) @ first + log_expit(-log_odds) @ second
    log_priors = np.tile(np.log(prior), len(_TRANSITION_WIDTHS))
    posterior = softmax(_LIKELIHOOD_EXPONENT * log_likelihoods + log_priors)
    return np.cumsum((first * np.exp(-log_odds))[:, ::-1], axis=1)[:, ::-1], posterior


def _merge_close_shares(shares: Array, hits: Array) -> Array:
    """Pool the `shares` of thresholds whose `hits` are close enough to give similar bounds."""
    merged = np.zeros_like(shares)
    for index in np.argsort(-shares, kind="stable"):
        is_close = np.abs(np.log(hits / hits[index])) < 1 - _HIT_RATIO + 0.03
        close = np.flatnonzero((merged > 0) & is_close)
        merged[close[0] if close.size else index] += shares[index]
    return merged
