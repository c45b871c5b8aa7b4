"""Correct mechanisms that the search is not tuned on, which show whether its power generalizes.

Each claim is the exact answer, so every audit must pass with a bound just below the claim.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, Literal

from scipy.special import expit, softmax

from dpaudit import (
    L1,
    ZCDP,
    AddRemove,
    ApproxDP,
    Categories,
    Floats,
    GaussianDP,
    Integers,
    LInf,
    Local,
    PureDP,
    ReplaceOne,
    Rows,
)
from dpaudit.neighbors import Relation
from dpaudit_mechanisms.distributions import compute_gaussian_epsilon, compute_laplace_tail
from dpaudit_mechanisms.suites import held_out_mechanisms as mechanisms
from dpaudit_mechanisms.suites.attacks import (
    Attack,
    iter_composed_attacks,
    iter_gaussian_attacks,
    iter_tail_attacks,
)
from dpaudit_mechanisms.suites.case import Case


@dataclass(frozen=True, kw_only=True)
class HeldOutCase(Case):
    """A case whose lower bound on the parameter `bound` is compared with `exact`."""

    bound: Literal["epsilon", "delta", "mu", "rho"]
    exact: float
    known_attacks: tuple[Attack, ...]
    """A likelihood ratio bounds ρ more tightly than any of these, so compare ρ with `exact`."""


def _iter_subsampled_attacks() -> Iterator[Attack]:
    for record_count in range(1, 13):
        sample_size_pmf = [
            math.comb(record_count, n) * 0.1**n * 0.9 ** (record_count - n)
            for n in range(record_count + 1)
        ]
        for threshold in range(1, min(record_count, 5) + 1):
            p = sum(
                probability * compute_laplace_tail(threshold - n, 0.5)
                for n, probability in enumerate(sample_size_pmf)
            )
            description = f"{record_count} records against none; the output exceeds {threshold}"
            yield Attack(p, compute_laplace_tail(threshold, 0.5), record_count, description)


def _iter_frequent_colour_attacks() -> Iterator[Attack]:
    def compute_red_probability(red_count: int) -> float:
        return float(softmax([red_count / 2, (8 - red_count) / 2, 0, 0])[0])

    for low_count, high_count in combinations(range(9), 2):
        description = f"{high_count} reds against {low_count}, the rest green; the output is red"
        yield Attack(
            compute_red_probability(high_count),
            compute_red_probability(low_count),
            high_count - low_count,
            description,
        )


def _iter_sample_attacks() -> Iterator[Attack]:
    for record_count in (1, 3, 10, 30, 100):
        description = f"{record_count} records against none; the sample is not empty"
        yield Attack(1 - 0.998**record_count, 0, record_count, description)


def _iter_uniform_attacks() -> Iterator[Attack]:
    for record_count in (1, 2, 3):
        description = f"{record_count} records against none; the output exceeds 25"
        yield Attack(record_count / 50, 0, record_count, description)


def _make_odds_attacks(epsilon: float, p: float, description: str) -> list[Attack]:
    return [Attack(p, p * math.exp(-epsilon), 1, description)]


def _make_pure_case(
    name: str,
    mechanism: Callable[..., Any],
    epsilon: float,
    neighbors: Relation,
    attacks: Iterable[Attack],
) -> HeldOutCase:
    claim, known_attacks = PureDP(epsilon), tuple(attacks)
    return HeldOutCase(
        name,
        mechanism,
        claim,
        neighbors,
        bound="epsilon",
        exact=epsilon,
        known_attacks=known_attacks,
    )


_SUM_EPSILON = compute_gaussian_epsilon(10 / 20, 1e-4)
_ANSWERS_MU = math.sqrt(200) / 40
_CENTROID_MU = math.sqrt(3) * (2 / 20) / 0.25

CASES = (
    _make_pure_case(
        "Count at a small ε",
        mechanisms.release_low_epsilon_count,
        0.01,
        AddRemove(Floats(0, 1)),
        iter_tail_attacks(0.01, 400, discrete=True),
    ),
    _make_pure_case(
        "Sum at a large ε",
        mechanisms.release_high_epsilon_sum,
        8,
        AddRemove(Floats(-5, 2)),
        iter_tail_attacks(8, 1),
    ),
    _make_pure_case(
        "Mean of 200 records",
        mechanisms.release_survey_mean,
        0.05,
        ReplaceOne(Floats(0, 100), size=200, container="numpy"),
        iter_tail_attacks(0.05, 200),
    ),
    _make_pure_case(
        "Histogram of 1,000 bins",
        partial(mechanisms.release_laplace_answers, scale=2),
        0.5,
        L1(1000, 0, 50, integers=True),
        iter_tail_attacks(0.5, 50),
    ),
    _make_pure_case(
        "Eight Laplace answers",
        partial(mechanisms.release_laplace_answers, scale=4),
        2,
        LInf(8, 0, 30),
        iter_composed_attacks(8, 0.25, 8),
    ),
    _make_pure_case(
        "Three visits a person",
        mechanisms.release_colour_counts,
        0.25,
        AddRemove(Categories(mechanisms.COLOURS), per_person=3),
        iter_tail_attacks(0.25, 20),
    ),
    _make_pure_case(
        "Subsampled count",
        mechanisms.release_subsampled_count,
        math.log1p(0.1 * math.expm1(2)),
        AddRemove(Floats(0, 1)),
        _iter_subsampled_attacks(),
    ),
    _make_pure_case(
        "Most frequent colour",
        mechanisms.select_frequent_colour,
        max(
            math.log(attack.p / attack.q)
            for attack in _iter_frequent_colour_attacks()
            if attack.distance == 1
        ),
        ReplaceOne(Categories(mechanisms.COLOURS), size=8),
        _iter_frequent_colour_attacks(),
    ),
    _make_pure_case(
        "Randomized month",
        mechanisms.randomize_month,
        2,
        Local(Categories(mechanisms.MONTHS)),
        _make_odds_attacks(
            2, math.exp(2) / (math.exp(2) + 11), "two months; the output is the first"
        ),
    ),
    _make_pure_case(
        "Unary encoding of 64 values",
        mechanisms.encode_unary,
        3,
        Local(Integers(0, 63)),
        _make_odds_attacks(
            3, float(expit(3)) / 2, "two values; of their bits, only the first's is set"
        ),
    ),
    _make_pure_case(
        "One bit for a value",
        mechanisms.encode_one_bit,
        0.5,
        Local(Floats(-1, 1)),
        _make_odds_attacks(0.5, float(expit(0.5)), "1 against −1; the output is positive"),
    ),
    HeldOutCase(
        "Gaussian sum",
        mechanisms.release_gaussian_sum,
        ApproxDP(_SUM_EPSILON, 1e-4),
        AddRemove(Floats(0, 10)),
        bound="epsilon",
        exact=_SUM_EPSILON,
        known_attacks=tuple(iter_gaussian_attacks(10 / 20, 6)),
    ),
    HeldOutCase(
        "200 Gaussian answers",
        mechanisms.release_gaussian_answers,
        GaussianDP(_ANSWERS_MU),
        LInf(200, -5, 5),
        bound="mu",
        exact=_ANSWERS_MU,
        known_attacks=tuple(iter_gaussian_attacks(_ANSWERS_MU, 10)),
    ),
    HeldOutCase(
        "Gaussian centroid",
        mechanisms.release_centroid,
        ZCDP(_CENTROID_MU**2 / 2),
        ReplaceOne(Rows(x=Floats(-1, 1), y=Floats(-1, 1), z=Floats(-1, 1)), size=20),
        bound="rho",
        exact=_CENTROID_MU**2 / 2,
        known_attacks=tuple(iter_gaussian_attacks(_CENTROID_MU, 12)),
    ),
    HeldOutCase(
        "Uniform noise on a count",
        mechanisms.release_uniform_noise_count,
        ApproxDP(0.5, 1 / 50),
        AddRemove(Floats(0, 1)),
        bound="delta",
        exact=1 / 50,
        known_attacks=tuple(_iter_uniform_attacks()),
    ),
    HeldOutCase(
        "Random sample of the records",
        mechanisms.sample_records,
        ApproxDP(0, 0.002),
        AddRemove(Integers(0, 9)),
        bound="delta",
        exact=0.002,
        known_attacks=tuple(_iter_sample_attacks()),
    ),
)
