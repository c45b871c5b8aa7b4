"""The model behind the resolution, and its guarantee in whole audits."""

import math

import numpy as np
import pytest
from dpaudit_mechanisms.suites.tunable import TUNABLE_MECHANISMS

import dpaudit
from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, RenyiDP
from dpaudit.outputs import Column, Table
from dpaudit.power.noise import (
    GAUSSIAN,
    GAUSSIAN_CHOICE,
    LAPLACE,
    LOGISTIC,
    LOGISTIC_CHOICE,
    NoiseDistribution,
    get_default_noise,
)
from dpaudit.power.noise_classification import classify_noise
from dpaudit.power.resolution import ExperimentDesign, compute_allowed_mu, compute_resolution


@pytest.mark.parametrize(
    "claim", [PureDP(0), ApproxDP(1, 1e-6), GaussianDP(1), RenyiDP(2, 1), ZCDP(0.5)], ids=repr
)
def test_more_runs_give_a_finer_resolution(claim):
    coarse, fine = (
        compute_resolution(claim, (get_default_noise(claim),), ExperimentDesign(n, 1e-3))
        for n in (10**3, 10**7)
    )
    assert 0 < fine.epsilon < coarse.epsilon / 2 and 0 < fine.delta < coarse.delta


def test_resolution_is_infinite_without_power():
    design = ExperimentDesign(10**6, 1e-3)
    huge = compute_resolution(PureDP(1000), (LAPLACE,), design)
    assert huge.epsilon == huge.delta == math.inf
    assert compute_resolution(PureDP(1), (GAUSSIAN,), design).epsilon == math.inf
    assert compute_resolution(PureDP(1), (), design).epsilon == math.inf


@pytest.mark.parametrize(
    ("noise", "claim", "shift", "expected"),
    [
        (GAUSSIAN, ApproxDP(1, 1e-5), 1 / 3.7306, 1.0),
        (GAUSSIAN, GaussianDP(1), 0.7, 0.7),
        (GAUSSIAN, ZCDP(1), 0.6, 0.18),
        (LAPLACE, RenyiDP(2, 1), 1.0, math.log(2 / 3 * math.e + math.exp(-2) / 3)),
        (LAPLACE, ApproxDP(1, 0.1), 1.0, 1 + 2 * math.log(0.9)),
        (NoiseDistribution(answers=7), ApproxDP(1, 1e-12), 2.0, 2.0),
    ],
)
def test_model_matches_the_closed_form_values(noise, claim, shift, expected):
    assert noise.compute_true_value(claim, np.array([shift]))[0] == pytest.approx(
        expected, rel=0.01
    )


def test_allowed_mu_matches_the_analytic_gaussian_mechanism():
    assert compute_allowed_mu(ApproxDP(1, 1e-5)) == pytest.approx(1 / 3.7306, rel=2e-3)


def draw_geometric(rng, size):
    return 1.0 * rng.geometric(0.6, size) - rng.geometric(0.6, size)


SIZE = (1, 4000)
UNIDENTIFIED = {GAUSSIAN, LAPLACE, LOGISTIC}
CATEGORICAL = {GAUSSIAN_CHOICE, LAPLACE, LOGISTIC_CHOICE}
NOISE_CASES = {
    "Gaussian": (lambda rng, bit: bit + rng.normal(size=(3, 4000)), {GAUSSIAN}),
    "rounded Gaussian": (lambda rng, bit: bit + np.rint(rng.normal(0, 2, SIZE)), {GAUSSIAN}),
    "clipped Gaussian": (lambda rng, bit: np.clip(rng.normal(bit, 2, SIZE), 0, 9), {GAUSSIAN}),
    "Laplace": (lambda rng, bit: bit + rng.laplace(size=SIZE), {LAPLACE}),
    "geometric": (lambda rng, bit: bit + draw_geometric(rng, SIZE), {LAPLACE}),
    "clipped Laplace": (lambda rng, bit: np.maximum(rng.laplace(bit, 1, SIZE), 0), {LAPLACE}),
    "composed": (
        lambda rng, bit: bit + rng.laplace(size=(12, 4000)),
        {NoiseDistribution(answers=12)},
    ),
    "histogram": (lambda rng, bit: bit * np.eye(12, 1) + rng.laplace(size=(12, 4000)), {LAPLACE}),
    "copies": (lambda rng, bit: (bit + rng.laplace(size=4000)) * np.c_[1:6], {LAPLACE}),
    "randomized response": (lambda rng, bit: 1.0 * (rng.random(SIZE) < 0.3 + 0.4 * bit), {LAPLACE}),
    "choice": (lambda rng, bit: 1.0 * (rng.random(SIZE) < 0.1 + 0.1 * bit), CATEGORICAL),
    "transformed Gaussian": (lambda rng, bit: np.exp(rng.normal(bit, 1, SIZE)), UNIDENTIFIED),
    "Gaussian beside Laplace": (
        lambda rng, bit: np.vstack([rng.normal(0, 1, SIZE), rng.laplace(bit, 1, SIZE)]),
        UNIDENTIFIED,
    ),
}


@pytest.mark.parametrize("seeds", [(0, 1), (2, 2)], ids=["independent", "paired"])
@pytest.mark.parametrize("name", NOISE_CASES)
def test_classification_keeps_the_noise_models_that_fit(name, seeds):
    draw, expected = NOISE_CASES[name]
    sides = [draw(np.random.default_rng(seed), bit) for bit, seed in enumerate(seeds)]
    tables = [Table(4000, {Column("value", str(i)): v for i, v in enumerate(s)}) for s in sides]
    noises = classify_noise(tables, ApproxDP(1, 1e-9)).noises
    assert {n.kind for n in noises} == {n.kind for n in expected} and expected <= set(noises)


def test_the_resolution_is_that_of_the_worst_model():
    claim, design = ApproxDP(1, 1e-9), ExperimentDesign(10**4, 1e-3)
    epsilons = [
        compute_resolution(claim, (noise,), design).epsilon for noise in (LAPLACE, GAUSSIAN)
    ]
    combined = compute_resolution(claim, (LAPLACE, GAUSSIAN), design)
    assert combined.epsilon == epsilons[1] > 2 * epsilons[0]
    assert combined.noise == "Gaussian or Laplace-like noise"


# benchmarks/resolution.py tries every kind of noise.
@pytest.mark.parametrize(
    "tunable", [TUNABLE_MECHANISMS[i] for i in (0, 3, 5, 6)], ids=lambda tunable: tunable.name
)
def test_resolution_holds_and_a_ten_times_finer_one_does_not(tunable):
    claimed = tunable.claim.claimed[tunable.claim.headline]

    def run_audit(true_value, seed):
        options = {"runs": 20_000, "ignore": tunable.ignore, "seed": seed, "workers": 1}
        options["max_excess"] = math.inf  # Otherwise a coarse resolution alone would block a pass.
        return dpaudit.audit(
            tunable.make_batched(true_value), tunable.claim, tunable.neighbors, **options
        )

    epsilons = [run_audit(claimed * factor, 0).resolution.epsilon for factor in (1, 1.5)]
    passes = [
        run_audit(claimed + 2 * r, s).verdict == "no-violation" for r in epsilons for s in (1, 2)
    ]
    assert max(epsilons) < math.inf and sum(passes) <= 1
    assert run_audit(claimed + epsilons[0] / 10, 1).verdict == "no-violation"
