"""The 20 mechanisms of DP-Sniper (Bichsel, Steffen, Bogunovic and Vechev, IEEE S&P 2021).

Their parameters and output codes are those of the authors' experiments. Every case claims ε = 0.1,
and many violate that claim.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from dpaudit import L1, LInf, PureDP, batched
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.laplace import discrete_laplace, laplace
from dpaudit_mechanisms.selection import noisy_max
from dpaudit_mechanisms.suites.case import Case

CONFIDENCE = 0.9
FILTER_BIT_COUNT = 20
# These sentinels encode the answers that are not numbers.
STOPPED = -1
NO_VALUE = -1000.0
STOPPED_VALUE = -2000.0


@batched
def release_truncated_geometric(data: Array, size: int, rng: Generator) -> Array:
    outputs: Array = discrete_laplace(data, size, rng, epsilon=math.log(9 / 8)).clip(0, 5)
    return outputs


@batched
def release_noisy_answers(data: Array, size: int, rng: Generator, *, scale: float) -> Array:
    noisy = rng.laplace(0, scale, (size, len(data)))
    noisy += data
    return noisy


@batched
def release_exponential_argmax(data: Array, size: int, rng: Generator) -> Array:
    indices: Array = (data + rng.exponential(20, (size, len(data)))).argmax(axis=1)
    return indices


@batched
def release_laplace_max(data: Array, size: int, rng: Generator) -> Array:
    maxima: Array = (data[:, None] + rng.laplace(0, 20, (len(data), size))).max(axis=0)
    return maxima


@batched
def release_exponential_max(data: Array, size: int, rng: Generator) -> Array:
    maxima: Array = (data[:, None] + rng.exponential(20, (len(data), size))).max(axis=0)
    return maxima


@batched
def run_sparse_vector(
    data: Array,
    size: int,
    rng: Generator,
    *,
    threshold_scale: float,
    scale: float,
    cutoff: int | None,
    threshold: float = 1.0,
) -> Array:
    """Report whether each noisy answer reaches one noisy `threshold`, until `cutoff` have."""
    noisy = release_noisy_answers(data, size, rng, scale=scale) if scale else data
    is_above = noisy >= rng.laplace(threshold, threshold_scale, (size, 1))
    answers = is_above.astype(np.int8)
    return answers if cutoff is None else np.where(_is_stopped(is_above, cutoff), STOPPED, answers)


@batched
def release_compared_values(
    data: Array, size: int, rng: Generator, *, scale: float, cutoff: int
) -> Array:
    """Run the sparse vector technique, but release the noisy values that reach the threshold."""
    noisy = release_noisy_answers(data, size, rng, scale=scale)
    is_above = noisy >= rng.laplace(1, 20, (size, 1))
    return np.where(
        _is_stopped(is_above, cutoff), STOPPED_VALUE, np.where(is_above, noisy, NO_VALUE)
    )


@batched
def run_two_sparse_vectors(data: Array, size: int, rng: Generator) -> Array:
    values = release_compared_values(data, size, rng, scale=40, cutoff=2)
    answers = run_sparse_vector(data, size, rng, threshold_scale=40, scale=40 / 3, cutoff=2)
    return np.hstack([values, answers])


@batched
def run_numerical_sparse_vector(data: Array, size: int, rng: Generator) -> Array:
    """Release a fresh noisy value above the threshold, 0 below it and `NO_VALUE` once stopped."""
    answers = run_sparse_vector(data, size, rng, threshold_scale=30, scale=120, cutoff=2)
    outputs = np.where(answers == STOPPED, NO_VALUE, 0.0)
    run_indices, query_indices = np.nonzero(answers == 1)
    outputs[run_indices, query_indices] = data[query_indices] + rng.laplace(0, 60, len(run_indices))
    return outputs


def _is_stopped(is_above: Array, cutoff: int) -> Array:
    earlier_above_counts: Array = is_above.cumsum(axis=1, dtype=np.int16) - is_above
    return earlier_above_counts >= cutoff


def build_bloom_filter(value: int) -> Array:
    """Return RAPPOR's Bloom filter for `value`, without noise."""
    import mmh3  # Only the two RAPPOR cases need it.

    bits = np.zeros(FILTER_BIT_COUNT, dtype=bool)
    bits[[mmh3.hash(str(value), seed=seed) % FILTER_BIT_COUNT for seed in range(4)]] = True
    return bits


@batched
def release_rappor(data: Array, size: int, rng: Generator, *, keep_probability: float) -> Array:
    """Keep each bit of the Bloom filter with `keep_probability`, and flip it otherwise."""
    probabilities = np.where(
        build_bloom_filter(int(data[0])), keep_probability, 1 - keep_probability
    )
    return (rng.random((size, FILTER_BIT_COUNT)) < probabilities).astype(np.int8)


# RAPPOR's steps are symmetric in 0 and 1 and independent across bits, so they compose to one flip.
# One-time RAPPOR replaces a bit by a uniform one with probability 0.95. Two-step RAPPOR does so
# with probability 0.75, and then flips it with probability 0.45.
ONE_TIME_KEEP_PROBABILITY = 1 - 0.95 / 2
TWO_STEP_KEEP_PROBABILITY = (1 - 0.75 / 2) * 0.55 + 0.75 / 2 * 0.45


@batched
def release_parallel_laplace(data: Array, size: int, rng: Generator) -> Array:
    return release_noisy_answers(np.repeat(data, 20), size, rng, scale=200)


@batched
def release_prefix_sums(data: Array, size: int, rng: Generator) -> Array:
    return release_noisy_answers(data, size, rng, scale=10).cumsum(axis=1)


@dataclass(frozen=True, kw_only=True)
class SniperCase(Case):
    """A case with its published lower bounds on ε."""

    published: float
    """The better of DP-Sniper's two classifiers, in its authors' logs."""
    published_runs: int
    statdp: float | None
    """StatDP's bound, on the cases where it is furthest above DP-Sniper's."""


def _make_case(
    name: str,
    neighbors: L1 | LInf,
    mechanism: Callable[..., Any],
    published: float,
    statdp: float | None = None,
) -> SniperCase:
    # DP-Sniper tries more pairs when every answer may change.
    runs = 614_000_000 if isinstance(neighbors, L1) else 1_256_000_000
    claim = PureDP(0.1)
    return SniperCase(
        name, mechanism, claim, neighbors, published=published, published_runs=runs, statdp=statdp
    )


_ONE_FLOAT = L1(1, -10, 10)
_ONE_INTEGER = L1(1, -10, 10, integers=True)
_ONE_COUNT = L1(1, 0, 5, integers=True)
_FIVE_BINS = L1(5, 0, 10, integers=True)
_FIVE_QUERIES = LInf(5, -10, 10)
_TEN_QUERIES = LInf(10, -10, 10)
_make_svt = partial(partial, run_sparse_vector)

CASES = (
    _make_case("Laplace", _ONE_FLOAT, partial(laplace, epsilon=0.1), 0.0976),
    _make_case("TruncatedGeometric", _ONE_COUNT, release_truncated_geometric, 0.1156),
    _make_case("NoisyHist1", _FIVE_BINS, partial(release_noisy_answers, scale=10), 0.0978),
    _make_case(
        "NoisyHist2", _FIVE_BINS, partial(release_noisy_answers, scale=0.1), 4.602, statdp=10.0
    ),
    _make_case("NoisyMax1", _FIVE_QUERIES, partial(noisy_max, epsilon=0.1), 0.0925),
    _make_case("NoisyMax2", _FIVE_QUERIES, release_exponential_argmax, 0.0979),
    _make_case("NoisyMax3", _FIVE_QUERIES, release_laplace_max, 0.2488),
    _make_case("NoisyMax4", _FIVE_QUERIES, release_exponential_max, 0.3534),
    _make_case(
        "SVT1",
        _TEN_QUERIES,
        _make_svt(threshold_scale=20, scale=40, cutoff=1, threshold=0.5),
        0.0858,
    ),
    # SVT2 redraws the threshold after a positive answer, which has no effect with cutoff=1.
    _make_case("SVT2", _TEN_QUERIES, _make_svt(threshold_scale=20, scale=40, cutoff=1), 0.0859),
    _make_case("SVT3", _TEN_QUERIES, partial(release_compared_values, scale=20, cutoff=1), 0.1822),
    _make_case("SVT4", _TEN_QUERIES, _make_svt(threshold_scale=40, scale=40 / 3, cutoff=1), 0.1696),
    _make_case(
        "SVT5",
        _TEN_QUERIES,
        _make_svt(threshold_scale=20, scale=0, cutoff=None),
        1.761,
        statdp=14.3,
    ),
    _make_case(
        "SVT6",
        _TEN_QUERIES,
        _make_svt(threshold_scale=20, scale=20, cutoff=None),
        0.2720,
        statdp=0.322,
    ),
    _make_case(
        "Rappor",
        _ONE_INTEGER,
        partial(release_rappor, keep_probability=TWO_STEP_KEEP_PROBABILITY),
        0.3008,
    ),
    _make_case(
        "OneTimeRappor",
        _ONE_INTEGER,
        partial(release_rappor, keep_probability=ONE_TIME_KEEP_PROBABILITY),
        0.5999,
    ),
    _make_case("LaplaceParallel", _ONE_FLOAT, release_parallel_laplace, 0.0350),
    _make_case("SVT34Parallel", _TEN_QUERIES, run_two_sparse_vectors, 0.2616),
    _make_case("PrefixSum", _TEN_QUERIES, release_prefix_sums, 0.5774),
    _make_case("NumericalSVT", _TEN_QUERIES, run_numerical_sparse_vector, 0.0345),
)

FLOAT_CASES = (
    Case(
        "Naive Laplace, ε = 0.1", partial(laplace, epsilon=0.1), PureDP(0.1), _ONE_FLOAT, ignore=()
    ),
    Case("Naive Laplace, ε = 1", laplace, PureDP(1), _ONE_FLOAT, ignore=()),
)
