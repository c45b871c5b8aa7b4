"""Reference limits: the bound from a case's best known attack, with no runs spent on a search.

Probabilities come from the mechanisms' definitions, by formula or quadrature. The attacks cover a
family of pairs, not all pairs, so an audit may exceed a limit. Run this file to print the limits.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import combinations, product

import numpy as np
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.suites import sniper
from dpaudit_mechanisms.suites import sparse_vector_outputs as outputs
from dpaudit_mechanisms.suites.attacks import Attack, iter_composed_attacks, iter_tail_attacks
from scipy.optimize import minimize_scalar
from scipy.special import ndtri
from scipy.stats import binom, expon, laplace, rv_continuous

from dpaudit.bounds.region import compute_joint_region
from dpaudit.claims import Claim

BUDGETS = (10**6, 10**7)
# Candidate fractions of the runs to allocate to the first dataset.
_RUN_FRACTIONS = np.array([1e-5, 1e-4, 0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.9, 0.99])
_CASES = {case.name: case for case in sniper.CASES}

# A function that maps two datasets to their distributions over the same outputs.
PairedPmf = Callable[[Array, Array], tuple[Array, Array]]


def compute_limit(
    attacks: Iterable[Attack], claim: Claim, parameter: str, run_count: int, confidence: float
) -> tuple[float, Attack]:
    """Return the highest bound at the expected event counts, and the attack that achieves it."""
    attacks = list(attacks)
    approximate_bounds = _approximate_bounds(attacks, claim, parameter, run_count, confidence)

    def compute_bound(attack: Attack, fraction: float) -> float:
        first_run_count = math.ceil(run_count * fraction)
        counts = (
            attack.p * first_run_count,
            first_run_count,
            attack.q * (run_count - first_run_count),
            run_count - first_run_count,
        )

        def compute_negated_bound(weight: float) -> float:
            region = compute_joint_region(*counts, 1 - confidence, weight)
            return -region.compute_bound(claim, parameter, attack.distance)

        return -float(
            minimize_scalar(compute_negated_bound, bounds=(0.02, 0.98), options={"xatol": 0.02}).fun
        )

    top_indices = np.argsort(-approximate_bounds.max(axis=1))[:3]
    plans = [
        (attacks[index], _RUN_FRACTIONS[approximate_bounds[index].argmax()])
        for index in top_indices
    ]
    plans += [(attacks[top_indices[0]], fraction) for fraction in _RUN_FRACTIONS]
    return max((compute_bound(attack, fraction), attack) for attack, fraction in plans)


def compute_sniper_limit(name: str, run_count: int) -> tuple[float, Attack]:
    """Return `compute_limit` for the DP-Sniper case called `name`."""
    return compute_limit(
        find_best_attacks(name), _CASES[name].claim, "epsilon", run_count, sniper.CONFIDENCE
    )


@cache
def find_best_attacks(name: str) -> tuple[Attack, ...]:
    """Return the best attack on the DP-Sniper case `name` at each of `BUDGETS`."""
    attacks = list(_FAMILIES[name]())
    claim = _CASES[name].claim
    best = (
        compute_limit(attacks, claim, "epsilon", run_count, sniper.CONFIDENCE)[1]
        for run_count in BUDGETS
    )
    return tuple(dict.fromkeys(best))


def _approximate_bounds(
    attacks: list[Attack], claim: Claim, parameter: str, run_count: int, confidence: float
) -> Array:
    """Return a bound for each attack and run fraction. Wilson limits suffice for ranking."""

    def compute_wilson_limit(rate: Array, count: Array, z_score: Array) -> Array:
        spread = z_score * np.sqrt(rate * (1 - rate) / count + (z_score / count) ** 2 / 4)
        return np.clip((rate + z_score**2 / (2 * count) + spread) / (1 + z_score**2 / count), 0, 1)

    angles = np.linspace(0.05, math.pi / 2 - 0.05, 7)[:, None, None]
    z_score = ndtri(confidence)
    p, q, distance = np.array([attack[:3] for attack in attacks]).T
    low = compute_wilson_limit(p[:, None], run_count * _RUN_FRACTIONS, -z_score * np.cos(angles))
    high = compute_wilson_limit(
        q[:, None], run_count * (1 - _RUN_FRACTIONS), z_score * np.sin(angles)
    )
    bounds = np.empty(low.shape[1:])
    for steps in np.unique(distance):
        mask = distance == steps
        bounds_by_angle = claim.lower_bound(
            parameter, low[:, mask], np.log(high[:, mask]), int(steps)
        )
        bounds[mask] = bounds_by_angle.min(axis=0)
    return bounds


def _iter_argmax_attacks(noise: rv_continuous) -> Iterator[Attack]:
    edges = np.linspace(-400, 400, 16_001)

    def compute_selection_probability(group_size: int, score_gap: int) -> float:
        others_below = noise.cdf((edges[1:] + edges[:-1]) / 2, 0, 20) ** (5 - group_size)
        return float(np.diff(noise.cdf(edges, score_gap, 20) ** group_size) @ others_below)

    for group_size, steps in product((1, 2, 3), range(1, 21)):
        description = (
            f"{group_size} score(s) at {steps - 10} and the rest at {10 - steps}, "
            "against -10 and 10; one of the former wins"
        )
        yield Attack(
            compute_selection_probability(group_size, 2 * steps - 20),
            compute_selection_probability(group_size, -20),
            steps,
            description,
        )


def _iter_max_attacks(noise: rv_continuous) -> Iterator[Attack]:
    thresholds = np.arange(-20, 60, 0.25)
    for steps in range(1, 21):
        p, q = (noise.cdf(thresholds, answer, 20) ** 5 for answer in (-10, steps - 10))
        for threshold, *rates in zip(thresholds, p.tolist(), q.tolist(), strict=True):
            description = (
                f"all at -10 against all at {steps - 10}; the output is at most {threshold:g}"
            )
            yield Attack(*rates, steps, description)
    # With one answer far ahead, the others hardly hide where its noise begins.
    p, q = (noise.cdf(10, top, 20) * noise.cdf(10, top - 19, 20) ** 4 for top in (9, 10))
    yield Attack(p, q, 1, "9 and the rest at -10 against 10 and -9; the output is below 10")


def _iter_rappor_attacks(keep_probability: float) -> Iterator[Attack]:
    for first, second in combinations(range(-10, 11), 2):
        differing_count = int(
            (sniper.build_bloom_filter(first) != sniper.build_bloom_filter(second)).sum()
        )
        for min_matches in range(1, differing_count + 1):
            p, q = binom.sf(
                min_matches - 1, differing_count, [keep_probability, 1 - keep_probability]
            ).tolist()
            description = (
                f"{first} against {second}; at least {min_matches} of the {differing_count} bits "
                "that differ are the former's"
            )
            yield Attack(p, q, second - first, description)


def _iter_noiseless_attacks() -> Iterator[Attack]:
    # Five pairs of answers, each 2 apart, tile a range of 10 around the mean threshold.
    description = (
        "answers (-4, -2), (-2, 0), …, (4, 6) against (-3, -3), (-1, -1), …, (5, 5); "
        "the threshold splits a pair"
    )
    yield Attack(float(laplace.cdf(6, 1, 20) - laplace.cdf(-4, 1, 20)), 0.0, 1, description)


def _group_by_loss(p: Array, q: Array) -> tuple[Array, Array]:
    """Merge the outputs into groups of nearly equal privacy loss, in descending order."""
    loss = np.log(np.maximum(p, 1e-300)) - np.log(np.maximum(q, 1e-300))
    groups = np.digitize(-loss, np.linspace(-loss.max(), 0, 120))
    return np.bincount(groups, p), np.bincount(groups, q)


def _make_paired_pmf(compute_pmf: Callable[..., Array], **parameters: object) -> PairedPmf:
    return lambda first, second: (
        compute_pmf(first, **parameters),
        compute_pmf(second, **parameters),
    )


def _compute_parallel_pmfs(first: Array, second: Array) -> tuple[Array, Array]:
    values = _group_by_loss(
        *_make_paired_pmf(outputs.compute_value_pmf, scale=40, cutoff=2)(first, second)
    )
    answers = _make_paired_pmf(
        outputs.compute_answer_pmf, threshold_scale=40, scale=40 / 3, cutoff=2
    )(first, second)
    return np.outer(values[0], answers[0]).ravel(), np.outer(values[1], answers[1]).ravel()


def _iter_optimized_attacks(compute_pmfs: PairedPmf) -> Iterator[Attack]:
    """Run coordinate ascent over pairs whose first answers shift one way and the rest the other.

    A pair is encoded as its distance, the prefix length, the prefix's direction, and the relative
    position in the domain of the prefix and of the rest.
    """
    positions = (0, 0.25, 0.5, 0.75, 1)
    choices = (range(1, 21), range(1, 11), (1, -1), positions, positions)

    @cache
    def list_attacks(
        steps: int, prefix_length: int, sign: int, *group_positions: float
    ) -> list[Attack]:
        midpoint = np.repeat(
            (np.array(group_positions) - 0.5) * (20 - steps), [prefix_length, 10 - prefix_length]
        )
        half_difference = np.repeat([sign, -sign], [prefix_length, 10 - prefix_length]) * steps / 2
        first, second = midpoint + half_difference, midpoint - half_difference
        pair = f"the first {prefix_length} at {first[0]:g} against {second[0]:g}"
        if prefix_length < 10:
            pair += f", the rest at {first[-1]:g} against {second[-1]:g}"
        rates = np.minimum(np.cumsum(_group_by_loss(*compute_pmfs(first, second)), axis=1), 1)
        description = f"{pair}; the outputs of highest likelihood ratio"
        return [Attack(p, q, steps, description) for p, q in rates.T.tolist() if p > 0]

    def score_pair(run_count: int, pair: tuple[float, ...]) -> float:
        claim = sniper.CASES[0].claim
        return _approximate_bounds(
            list_attacks(*pair), claim, "epsilon", run_count, sniper.CONFIDENCE
        ).max()

    for run_count, prefix_length, sign in product(BUDGETS, (5, 9), (1, -1)):
        score = cache(partial(score_pair, run_count))
        pair, previous = (4, prefix_length, sign, 0.5, 0.5), None
        while pair != previous:
            previous = pair
            for axis, values in enumerate(choices):
                neighbors = [(*pair[:axis], value, *pair[axis + 1 :]) for value in values]
                pair = max([pair, *neighbors], key=score)
        yield from list_attacks(*pair)


def _iter_sparse_vector_attacks(name: str, compute_pmf: Callable[..., Array]) -> Iterator[Attack]:
    return _iter_optimized_attacks(_make_paired_pmf(compute_pmf, **_CASES[name].mechanism.keywords))


_FAMILIES: dict[str, Callable[[], Iterator[Attack]]] = {
    "Laplace": partial(iter_tail_attacks, 0.1, 20),
    "TruncatedGeometric": partial(iter_tail_attacks, math.log(9 / 8), 5, discrete=True),
    "NoisyHist1": partial(iter_tail_attacks, 0.1, 10),
    "NoisyHist2": partial(iter_tail_attacks, 10, 1),
    "NoisyMax1": partial(_iter_argmax_attacks, laplace),
    "NoisyMax2": partial(_iter_argmax_attacks, expon),
    "NoisyMax3": partial(_iter_max_attacks, laplace),
    "NoisyMax4": partial(_iter_max_attacks, expon),
    **{
        name: partial(_iter_sparse_vector_attacks, name, outputs.compute_answer_pmf)
        for name in ("SVT1", "SVT2", "SVT4", "SVT6")
    },
    "SVT3": partial(_iter_sparse_vector_attacks, "SVT3", outputs.compute_value_pmf),
    "SVT5": _iter_noiseless_attacks,
    "Rappor": partial(_iter_rappor_attacks, sniper.TWO_STEP_KEEP_PROBABILITY),
    "OneTimeRappor": partial(_iter_rappor_attacks, sniper.ONE_TIME_KEEP_PROBABILITY),
    "LaplaceParallel": partial(iter_composed_attacks, 20, 1 / 200, 20),
    "SVT34Parallel": partial(_iter_optimized_attacks, _compute_parallel_pmfs),
    # Differences of the running sums give the noisy answers back.
    "PrefixSum": partial(iter_composed_attacks, 10, 0.1, 20),
    "NumericalSVT": partial(
        _iter_optimized_attacks, _make_paired_pmf(outputs.compute_fresh_value_pmf)
    ),
}


if __name__ == "__main__":
    for case_name, budget in product(_CASES, BUDGETS):
        bound, best = compute_sniper_limit(case_name, budget)
        print(
            f"{case_name}, {budget:,} runs: ε ≥ {bound:.4f} from p = {best.p:.3g}, "
            f"q = {best.q:.3g} at distance {best.distance} ({best.description})"
        )
