import math
import re

import msgspec
import numpy as np
import pytest
from scipy.special import expit, ndtr

from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, RenyiDP, Result, audit_scores, limits
from dpaudit.bounds.one_run import Guesses, is_rejected
from dpaudit.errors import UsageError
from dpaudit.scores.many_runs import find_many_run_witnesses
from dpaudit.scores.one_run import find_one_run_witnesses
from dpaudit.scores.sample import Scores

parametrize_one_run = pytest.mark.parametrize("one_run", [False, True])
MECHANISMS = {
    "gaussian": lambda is_member, rng: is_member + rng.normal(size=len(is_member)),
    "laplace": lambda is_member, rng: is_member + rng.laplace(size=len(is_member)),
    "binary": lambda is_member, rng: is_member == (rng.random(len(is_member)) < expit(1)),
    "rare": lambda is_member, rng: (
        4 * is_member * (rng.random(len(is_member)) < 0.04) + rng.normal(size=len(is_member))
    ),
    "independent": lambda is_member, rng: rng.integers(5, size=len(is_member)),
}


def draw_scores(name, size, seed=0):
    rng = np.random.default_rng(seed)
    is_member = rng.random(size) < 0.5
    scores = MECHANISMS[name](is_member, rng)
    return scores[is_member], scores[~is_member]


def find_witnesses(name, claim, alpha, one_run, seed, size=600):
    scores, rng = (
        Scores.from_arrays(*draw_scores(name, size, seed)),
        np.random.default_rng([seed, 1]),
    )
    if one_run:
        return find_one_run_witnesses(scores, claim, alpha, rng)[0]
    return find_many_run_witnesses(scores, claim, alpha, rng)


@parametrize_one_run
@pytest.mark.parametrize(
    ("name", "claim", "false_claim"),
    [
        ("gaussian", GaussianDP(1), GaussianDP(0.3)),
        ("laplace", PureDP(1), PureDP(0.4)),
        ("binary", PureDP(1), PureDP(0.4)),
    ],
)
def test_false_alarms_are_rare_where_a_false_claim_is_refuted(name, claim, false_claim, one_run):
    def count_violations(claim, audit_count):
        audits = (find_witnesses(name, claim, 0.2, one_run, seed) for seed in range(audit_count))
        return sum(any(witness.violated for witness in witnesses) for witnesses in audits)

    assert count_violations(claim, 150) <= 0.2 * 150
    assert count_violations(false_claim, 20) >= 16


@parametrize_one_run
def test_ties_do_not_leak_membership(one_run):
    audits = (find_witnesses("independent", PureDP(0), 0.2, one_run, seed) for seed in range(150))
    assert sum(any(witness.violated for witness in witnesses) for witnesses in audits) <= 0.2 * 150


def test_no_fixed_seed_repeats_its_false_alarm_on_new_scores():
    samples = [draw_scores("binary", 3000, sample_seed) for sample_seed in range(10)]

    def count_violations(seed, epsilon):
        options = {"confidence": 0.95, "one_run": True, "seed": seed}
        return sum(audit_scores(*s, PureDP(epsilon), **options).violated for s in samples)

    assert max(count_violations(seed, 1) for seed in range(20)) <= 4
    assert count_violations(0, 0.6) > 4


def test_the_band_is_valid_only_with_its_alpha_correction():
    corrected_count = uncorrected_count = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        scores = Scores.from_arrays(rng.normal(size=3000), rng.normal(size=3000))
        best = find_many_run_witnesses(scores, PureDP(0), 0.2, rng, split_share=0)[0]
        corrected_count += best.violated
        uncorrected = msgspec.structs.replace(best, alpha=0.2)
        uncorrected_count += uncorrected.region().compute_bound(PureDP(0), "epsilon", 1) > 0
    assert corrected_count <= 0.2 * 150 < uncorrected_count


def test_the_ladder_is_valid_only_with_its_alpha_correction():
    corrected_count = uncorrected_count = 0
    for seed in range(150):
        (best,) = find_witnesses("independent", PureDP(0), 0.2, True, seed)
        corrected_count += best.violated
        uncorrected_count += is_rejected(PureDP(0), 0, Guesses(600, best.runs, best.hits), 0.2)
    assert corrected_count <= 0.2 * 150 < uncorrected_count


@pytest.mark.parametrize("name", ["binary", "laplace"])
def test_the_one_run_split_is_valid_and_refutes_a_false_claim(name):
    def count_violations(epsilon, audit_count):
        claim = ApproxDP(epsilon, 1e-4)
        audits = [find_witnesses(name, claim, 0.2, True, seed) for seed in range(audit_count)]
        assert all(witness.alpha == 0.2 for (witness,) in audits)
        return sum(witness.violated for (witness,) in audits)

    assert count_violations(1, 150) <= 0.2 * 150
    assert count_violations(0.4, 20) >= 16


@pytest.mark.parametrize("claim", [ApproxDP(0.2, 1e-5), GaussianDP(0.08)], ids=repr)
def test_one_run_finds_a_leak_in_too_few_canaries_for_a_pilot(claim):
    audits = (find_witnesses("rare", claim, 0.05, True, seed, 1000) for seed in range(40))
    assert sum(any(witness.violated for witness in witnesses) for witnesses in audits) >= 30


def test_the_pilot_does_not_overfit_within_a_tie():
    audits = (
        find_witnesses("binary", ApproxDP(1, 1e-5), 0.05, True, seed, 5000) for seed in range(30)
    )
    assert min(witness.runs for (witness,) in audits) > 1000


def test_the_ladder_gets_no_alpha_when_delta_leaves_it_no_power():
    (witness,) = find_witnesses("gaussian", ApproxDP(1, 1e-5), 0.001, True, 0, 1000)
    assert witness.alpha == 0.001 and witness.violated


@parametrize_one_run
def test_epsilon_and_delta_hold_together(one_run):
    # The Gaussian mechanism with μ = 1 has exactly this δ at ε = 0.5.
    claim = ApproxDP(0.5, ndtr(0) - math.exp(0.5) * ndtr(-1))
    audits = (find_witnesses("gaussian", claim, 0.2, one_run, seed) for seed in range(100))
    assert sum(any(witness.violated for witness in witnesses) for witnesses in audits) <= 20
    result = audit_scores(*draw_scores("gaussian", 20_000), PureDP(0.5), one_run=one_run, seed=0)
    assert 0 < result.delta_lower < claim.delta


def test_mu_is_tight_and_never_shown_as_epsilon():
    results = [
        audit_scores(
            *draw_scores("gaussian", 200_000, seed), GaussianDP(1), confidence=0.95, seed=seed
        )
        for seed in range(9)
    ]
    assert 0.98 <= np.median([result.mu_lower for result in results]) <= 1
    one_run_result = audit_scores(
        *draw_scores("gaussian", 5000), GaussianDP(0.1), one_run=True, seed=0
    )
    for result in (results[0], one_run_result):
        assert result.epsilon_lower is result.witness.epsilon_lower is None
        assert "ε" not in str(result)


@pytest.mark.parametrize(("claim", "true_value"), [(RenyiDP(2, 0.3), 1.0), (ZCDP(0.1), 0.5)])
def test_divergence_claims_need_many_runs(claim, true_value):
    result = audit_scores(*draw_scores("gaussian", 20_000), claim, seed=0)
    assert result.violated and result.bounds[claim.headline] < true_value
    with pytest.raises(UsageError, match="One run cannot test"):
        audit_scores(*draw_scores("gaussian", 100), claim, one_run=True)


@parametrize_one_run
@pytest.mark.parametrize("size", [1, 2, 3, 500])
@pytest.mark.parametrize("value", [0, 1e308, math.inf, -math.inf])
def test_constant_scores_give_zero_bounds(value, size, one_run):
    result = audit_scores([value] * size, [value] * size, PureDP(0), one_run=one_run, seed=0)
    assert result.bounds == {"epsilon": 0, "delta": 0}
    assert Result.from_json(result.to_json()) == result


@parametrize_one_run
@pytest.mark.parametrize("magnitude", [1, 1e308, math.inf])
def test_perfect_scores_refute(magnitude, one_run):
    result = audit_scores([magnitude] * 500, [-magnitude] * 500, PureDP(3), one_run=one_run, seed=0)
    assert result.violated and "Violation found" in str(result)


@parametrize_one_run
def test_the_order_of_scores_does_not_matter_and_inputs_are_not_modified(one_run):
    inside, outside = (side.round(1) for side in draw_scores("gaussian", 2000))
    original_inside = inside.copy()
    result = audit_scores(inside, outside, PureDP(1), one_run=one_run)
    repeated = audit_scores(
        sorted(inside), sorted(outside)[::-1], PureDP(1), one_run=one_run, seed=result.seed
    )
    assert repeated == result and (inside == original_inside).all()


@parametrize_one_run
def test_a_leak_in_the_low_scores_is_found(one_run):
    rng = np.random.default_rng(0)
    inside, outside = rng.random(2000), rng.random(2000) - 0.1
    result = audit_scores(inside, outside, PureDP(2), one_run=one_run, seed=0)
    assert result.violated
    assert ("lowest" if one_run else "below") in str(result.witness.event)


@pytest.mark.parametrize("seed", range(6))
def test_a_witness_can_be_checked_from_the_scores(seed):
    inside, outside = draw_scores("gaussian", 3000, seed)
    claim = ApproxDP(0.5, 1e-5)
    for witness in audit_scores(inside, outside, claim, seed=seed).witnesses:
        assert witness.region().compute_bounds(claim, 1) == {
            n: witness.bound(n) for n in claim.claimed
        }
        direction, threshold = re.search(r"(above|below) (\S+)", str(witness.event)).groups()
        side = inside if witness.dataset == "with the record" else outside
        hits = (side > float(threshold) if direction == "above" else side < float(threshold)).sum()
        assert 0 <= hits - witness.hits <= len(side) - witness.runs
        assert sum(witness.profile.counts) == len(side)
        assert abs(np.dot(witness.profile.counts, witness.profile.in_event) - hits) <= 1


def test_one_run_has_its_own_resolution():
    scores, claim = draw_scores("gaussian", 2000), ApproxDP(2, 1e-4)
    many_run_result, one_run_result = (
        audit_scores(*scores, claim, one_run=mode, seed=0) for mode in (False, True)
    )
    assert one_run_result.resolution.delta > 3 * many_run_result.resolution.delta


def test_reversed_scores_get_a_note():
    inside, outside = draw_scores("gaussian", 500)
    assert "negate" in str(audit_scores(-inside, -outside, PureDP(1), seed=0))
    assert "negate" not in str(audit_scores(inside, outside, PureDP(1), seed=0))


@pytest.mark.parametrize(
    ("inside", "options", "message"),
    [
        ([], {}, "no scores with the record"),
        ([1, math.nan], {}, r"inside\[1\] is NaN"),
        (["1"], {}, "list or array of numbers"),
        ([[1], [2, 3]], {}, "flat list"),
        ([[1], [2]], {}, "flat list"),
        (3, {}, "flat list"),
        (range(limits.MAX_SCORES + 1), {}, "at most"),
        ([1], {"confidence": 95}, "confidence"),
        ([1], {"one_run": "yes"}, "one_run"),
        ([1], {"seed": -1}, "seed"),
        ([1] * 100, {"one_run": True}, "fair coins"),
    ],
)
def test_invalid_input_is_rejected(inside, options, message):
    with pytest.raises(UsageError, match=message):
        audit_scores(inside, [0] * 10, PureDP(1), **options)


@pytest.mark.parametrize("seed", range(4))
def test_a_threshold_is_short_and_still_gives_the_counts_shown(seed):
    rng = np.random.default_rng(seed)
    inside, outside = rng.normal(1, 1, 500), rng.normal(0, 1, 500)
    scores = Scores.from_arrays(inside, outside)
    (witness,) = find_many_run_witnesses(scores, GaussianDP(0.1), 0.05, rng, split_share=0)
    *_, direction, threshold = str(witness.event).split()
    sign, sides = (1, scores) if direction == "above" else (-1, scores[::-1])
    assert len(threshold) < 10
    counts = [(sign * side > sign * float(threshold)).sum() for side in sides]
    assert counts == [witness.hits, witness.neighbor_hits]
