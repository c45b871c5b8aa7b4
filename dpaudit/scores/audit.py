"""The public function `audit_scores`, and its checks on the scores."""

import math
import zlib

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc

from dpaudit.base import checks
from dpaudit.base.settings import use_auditor_settings
from dpaudit.bounds.region import compute_lower_limit, compute_upper_limit
from dpaudit.claims import Claim
from dpaudit.claims.renyi import DivergenceClaim
from dpaudit.errors import UsageError
from dpaudit.options import DEFAULT_CONFIDENCE, check_confidence, resolve_seed
from dpaudit.outputs import Column, Table
from dpaudit.power.noise import NoiseDistribution
from dpaudit.power.noise_classification import classify_noise
from dpaudit.power.resolution import ExperimentDesign, compute_resolution, estimate_runs_to_expose
from dpaudit.result import Inconclusive, Result
from dpaudit.scores.many_runs import compute_effective_runs, find_many_run_witnesses
from dpaudit.scores.one_run import find_one_run_witnesses
from dpaudit.scores.sample import Scores, count_above

_MIN_FAIR_COIN_P_VALUE = 1e-6
_MAX_CLASSIFIED_SCORES = 4_000
_MANY_RUNS_NOTE = (
    "The bounds assume that each score comes from a run of its own. For canaries that shared one "
    "run, pass one_run=True (--one-run)."
)
_ONE_RUN_NOTE = (
    "The bounds assume that a fair coin of its own decided whether each canary took part, and "
    "that the scores were computed without looking at the coins."
)
_REVERSED_NOTE = (
    "The scores are mostly lower with the record, but a higher score must mean that it was in. "
    "If they are losses, negate them."
)


@use_auditor_settings()
def audit_scores(
    inside: ArrayLike,
    outside: ArrayLike,
    claim: Claim,
    *,
    confidence: float = DEFAULT_CONFIDENCE,
    one_run: bool = False,
    seed: int | None = None,
) -> Result:
    """Test a claim on an attack's scores. A higher score means "the record was in".

    Args:
        inside: The scores with the record. Ties and infinite scores are allowed.
        outside: The scores without it.
        claim: Any claim; with `one_run`, `PureDP`, `ApproxDP` or `GaussianDP`.
        confidence: All of the bounds, and so the verdict, hold together with this probability.
        one_run: False if each score comes from an independent run. True if the scores are of
            canaries in one run, each of which took part by a fair coin.
        seed: Decides which scores choose the threshold, and breaks ties. If None, one is drawn.

    Returns:
        The verdict, the lower bounds, and the witnesses that support them.

    Raises:
        UsageError: An argument is invalid, a side is empty or has a NaN, or `one_run` is set with a
            Rényi or zCDP claim or with sides too unequal for fair coins.
    """
    checks.check_instance("claim", claim, Claim, "ApproxDP(8, 1e-5)")
    confidence, seed = check_confidence(confidence), resolve_seed(seed)
    one_run = checks.check_boolean("one_run", one_run)
    scores = Scores.from_arrays(inside, outside)
    # Splits and ties are drawn by rank. Without the checksums, an unlucky fixed seed would favour
    # the same side in every audit.
    rng = np.random.default_rng([seed, *map(zlib.crc32, scores)])
    note = _ONE_RUN_NOTE if one_run else _MANY_RUNS_NOTE
    noises = _classify_noise(scores, claim)
    if one_run:
        _check_one_run(scores, claim)
        witnesses, resolution = find_one_run_witnesses(scores, claim, 1 - confidence, rng, noises)
    else:
        witnesses = find_many_run_witnesses(scores, claim, 1 - confidence, rng)
        design = ExperimentDesign(compute_effective_runs(scores), (1 - confidence) / 2)
        resolution = compute_resolution(claim, noises, design)
    is_too_few = math.isinf(resolution.delta)
    return Result.from_witnesses(
        claim,
        witnesses,
        inconclusive=_explain_too_few(scores, claim, confidence, one_run) if is_too_few else None,
        resolution=resolution,
        source="scores",
        runs=scores.size,
        budget=scores.size,
        seed=seed,
        confidence=confidence,
        notes=(note, _REVERSED_NOTE) if _are_reversed(scores) else (note,),
    )


def _classify_noise(scores: Scores, claim: Claim) -> tuple[NoiseDistribution, ...]:
    """Classify evenly spaced ranks, which preserve each side's distribution and are faster."""
    tables = []
    for side in scores:
        stride = len(side) // _MAX_CLASSIFIED_SCORES
        sample = side[stride // 2 :: stride + 1]
        tables.append(Table(len(sample), {Column("value", "score"): sample}))
    classification = classify_noise(tables, claim)
    return classification.noises if classification else ()


def _explain_too_few(
    scores: Scores, claim: Claim, confidence: float, one_run: bool
) -> Inconclusive:
    required_scores = max(estimate_runs_to_expose(claim, 1 - confidence), 2 * scores.size)
    if one_run and claim.claimed.get("delta"):
        advice = (
            "In one run every canary adds its δ, so more of them may not help. Lower the "
            "confidence, or test a smaller ε or δ, or Gaussian DP."
        )
    elif math.isinf(required_scores):
        advice = "No number of scores can: test a smaller privacy budget."
    else:
        advice = f"That needs about {required_scores:,.0f} scores, half of them with the record."
    return Inconclusive(
        "too-few-runs",
        f"These {scores.size:,} scores are too few to refute this claim, even if they told the two "
        "sides apart perfectly.",
        advice,
    )


def _check_one_run(scores: Scores, claim: Claim) -> None:
    if isinstance(claim, DivergenceClaim):
        raise UsageError(
            f"One run cannot test {claim}. Claim the (ε, δ) that your accountant reports, or "
            "Gaussian DP, or bring one score for each of many runs."
        )
    min_size, max_size = sorted(map(len, scores))
    if 2 * betainc(max_size, min_size + 1, 0.5) < _MIN_FAIR_COIN_P_VALUE:
        raise UsageError(
            f"{len(scores.inside):,} of {scores.size:,} canaries were in, which fair coins would "
            "hardly ever give. A one-run audit needs the score of every canary, each included "
            "with probability 1/2; otherwise guessing the larger side would look like a leak."
        )


def _are_reversed(scores: Scores) -> bool:
    inside, outside = scores
    median = inside[[len(inside) // 2]]
    inside_limit = compute_upper_limit(count_above(inside, median), len(inside), 3)
    return bool(compute_lower_limit(count_above(outside, median), len(outside), 3) > inside_limit)
