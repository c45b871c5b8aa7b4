"""Benchmarks of `audit_scores`. Each part prints a Markdown table that docs/scores.md shows.

    python benchmarks/scores.py {choices,false-alarms,mixtures,reading,jax}
        [--scores KIND] [--most N]

The `jax` part needs `pip install jax-privacy`, preferably in a separate environment.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import FIRST_SEED, print_header, print_row
from scipy.optimize import linprog
from scipy.special import expit, logit, ndtr

from dpaudit import ApproxDP, GaussianDP, PureDP, audit_scores
from dpaudit.scores.many_runs import find_many_run_witnesses
from dpaudit.scores.sample import Scores
from dpaudit.tables import read_scores

ALPHA, DELTA = 0.05, 1e-5
APPROX, GAUSSIAN = ApproxDP(1, DELTA), GaussianDP(1)
SLOW_SECONDS = 2.0

SCORE_GENERATORS = {
    "gaussian": lambda is_member, rng: is_member + rng.normal(size=len(is_member)),
    "laplace": lambda is_member, rng: is_member + rng.laplace(size=len(is_member)),
    "binary": lambda is_member, rng: 1.0 * (is_member == (rng.random(len(is_member)) < expit(1))),
    "subsampled": lambda is_member, rng: (
        3 * is_member * (rng.random(len(is_member)) < 0.05) + rng.normal(size=len(is_member))
    ),
    "no-leak": lambda is_member, rng: rng.normal(size=len(is_member)),
}


def draw_scores(
    kind: str, size: int, seed: int, one_run: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(FIRST_SEED + seed)
    is_member = rng.random(size) < 0.5 if one_run else np.arange(size) % 2 == 0
    scores = SCORE_GENERATORS[kind](is_member, rng)
    return scores[is_member], scores[~is_member]


def compute_dpaudit_bound(
    claim, one_run: bool, member_scores, nonmember_scores, seed: int
) -> float:
    result = audit_scores(
        member_scores, nonmember_scores, claim, confidence=1 - ALPHA, one_run=one_run, seed=seed
    )
    return result.bounds[claim.headline]


def compare_methods() -> None:
    print_header("scores", "a side", "bound", "band", "split", "both", "both, worst seed")
    for kind, size, claim in (
        ("gaussian", 10**5, GAUSSIAN),
        ("gaussian", 10**5, APPROX),
        ("gaussian", 500, APPROX),
        ("laplace", 500, APPROX),
        ("binary", 500, APPROX),
        ("subsampled", 500, APPROX),
    ):
        bounds = np.zeros((101, 3))
        for seed in range(len(bounds)):
            scores, rng = (
                Scores.from_arrays(*draw_scores(kind, 2 * size, seed)),
                np.random.default_rng(seed),
            )
            for method_index, split_share in enumerate((0, 1, 0.5)):
                witnesses = find_many_run_witnesses(scores, claim, ALPHA, rng, split_share)
                bounds[seed, method_index] = max(
                    witness.bound(claim.headline) for witness in witnesses
                )
        statistics = (*np.median(bounds, axis=0), bounds[:, 2].min())
        print_row(
            kind, f"{size:,}", claim.headline, *(f"{statistic:.3f}" for statistic in statistics)
        )


def measure_false_alarms() -> None:
    print_header("scores", "claim, exactly met", "many runs", "one run")
    for kind, claim in (
        ("no-leak", PureDP(0)),
        ("no-leak", GaussianDP(0)),
        ("binary", PureDP(1)),
        ("laplace", PureDP(1)),
        ("gaussian", GAUSSIAN),
    ):
        rates = (
            np.mean(
                [
                    compute_dpaudit_bound(
                        claim, one_run, *draw_scores(kind, 2000, seed, one_run), seed
                    )
                    > claim.claimed[claim.headline]
                    for seed in range(1000)
                ]
            )
            for one_run in (False, True)
        )
        print_row(kind, f"`{claim!r}`", *(f"{rate:.1%}" for rate in rates))


def estimate_violation_rate(claim, canary_count: int, mode, audit_count: int, rng) -> float:
    """Estimate how often an audit refutes `claim` on the mechanism that `mode` describes.

    `mode` is (release_rate, epsilon): each canary's membership is released with probability
    `release_rate`, by randomized response at `epsilon`.
    """
    release_rate, epsilon = mode
    violation_count = 0
    for _ in range(audit_count):
        is_member, is_released, is_truthful = (
            rng.random(canary_count) < p for p in (0.5, release_rate, expit(epsilon))
        )
        scores = is_released * np.where(is_member == is_truthful, 1.0, -1.0)
        bound = compute_dpaudit_bound(
            claim, True, scores[is_member], scores[~is_member], int(rng.integers(2**31))
        )
        violation_count += bound > claim.claimed[claim.headline]
    return violation_count / audit_count


def find_worst_mixture(claim, canary_count: int, rng) -> tuple[np.ndarray, np.ndarray]:
    """Return modes, and the probabilities that maximize violations while `claim` holds."""
    if isinstance(claim, GaussianDP):
        grid, mu = np.linspace(0, 12 * claim.mu, 801), claim.mu
        allowed = ndtr(mu / 2 - grid / mu) - np.exp(grid) * ndtr(-mu / 2 - grid / mu)
    else:
        grid, allowed = np.array([claim.epsilon]), np.array([claim.delta])
    # The cheapest modes are those that are only just refuted, so bisect for them at each rate.
    modes, rates = [], []
    for release_rate in np.geomspace(1, 30 / canary_count, 14):
        low, high = 0.0, logit(1 - 0.5 / (release_rate * canary_count))
        for _ in range(7):
            modes.append((release_rate, (low + high) / 2))
            rates.append(estimate_violation_rate(claim, canary_count, modes[-1], 16, rng))
            low, high = (modes[-1][1], high) if rates[-1] < 0.7 else (low, modes[-1][1])
    if not isinstance(claim, GaussianDP):
        modes.append((1.0, claim.epsilon))
        rates.append(estimate_violation_rate(claim, canary_count, modes[-1], 200, rng))
    release_rates, epsilons = np.array(modes).T
    deltas = release_rates * np.maximum(
        expit(epsilons) - np.exp(grid)[:, None] * expit(-epsilons), 0
    )
    # Rows are scaled to a limit of 1, since the solver's tolerance is absolute.
    is_possible = (deltas <= 1e6 * allowed[:, None]).all(axis=0)
    constraints = np.vstack([deltas / allowed[:, None], np.ones(len(modes))])[:, is_possible]
    probabilities = linprog(-np.array(rates)[is_possible], constraints, np.ones(len(grid) + 1)).x
    is_used = probabilities > 1e-6
    return np.array(modes)[is_possible][is_used], probabilities[is_used]


def search_mixtures() -> None:
    """Search for a mechanism that meets its claim and steers the guess count, then retest it."""
    print_header("claim, exactly met", "canaries", "modes", "accused")
    rng = np.random.default_rng(FIRST_SEED)
    for claim in (GaussianDP(0.5), GaussianDP(0.2), ApproxDP(1, 1e-4), ApproxDP(0.3, 1e-3)):
        for canary_count in (5_000, 100_000):
            modes, probabilities = find_worst_mixture(claim, canary_count, rng)
            rates = [
                estimate_violation_rate(
                    claim, canary_count, mode, 50 + int(1000 * probability), rng
                )
                for mode, probability in zip(modes, probabilities, strict=True)
            ]
            print_row(
                f"`{claim!r}`", f"{canary_count:,}", len(modes), f"{probabilities @ rates:.1%}"
            )


def measure_reading(size: int) -> None:
    print_header("rows", "file", "CPU s")
    rng = np.random.default_rng(FIRST_SEED)
    frame = pd.DataFrame({"member": rng.integers(2, size=size), "score": rng.normal(size=size)})
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "scores.csv")
        for name, separator, decimal_separator in (("commas", ",", "."), ("semicolons", ";", ",")):
            frame.to_csv(path, index=False, sep=separator, decimal=decimal_separator)
            print_row(f"{size:,}", name, f"{time_call(read_scores, path)[1]:.1f}")


def time_call(function: Callable, *arguments: object) -> tuple[float, float]:
    """Return the result of `function` and its CPU time in seconds."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def compute_jax_bound(
    claim, one_run: bool, uses_split: bool, member_scores, nonmember_scores, seed: int
) -> float:
    from dp_accounting import get_sigma_gaussian
    from jax_privacy import auditing

    auditor = auditing.CanaryScoreAuditor(member_scores, nonmember_scores)
    strategy_options = {"threshold_strategy": auditing.Split(seed=seed)} if uses_split else {}
    if claim is APPROX and one_run:
        return auditor.epsilon_one_run(ALPHA, DELTA, **strategy_options)
    if claim is APPROX:
        return auditor.epsilon_clopper_pearson(ALPHA, DELTA, one_sided=False, **strategy_options)
    method = auditor.epsilon_one_run_fdp if one_run else auditor.epsilon_from_gdp
    # jax-privacy converts its bound on μ to the ε of a Gaussian mechanism. Convert it back.
    epsilon = method(ALPHA, DELTA, **strategy_options)
    return 1 / get_sigma_gaussian(epsilon, DELTA) if epsilon > 0 else 0.0


def iter_timing_cells(
    method: Callable, kind: str, one_run: bool, sizes: list[int]
) -> Iterable[str]:
    """Yield the median bound and CPU time at each size, until a call exceeds `SLOW_SECONDS`."""
    method(*draw_scores(kind, 100, 0, one_run), 0)  # Imports are not timed.
    seconds = 0.0
    for size in sizes:
        if seconds > SLOW_SECONDS:
            yield "not run"
            continue
        seeds = range(101 if size <= 10**4 else 21 if size <= 10**5 else 3)
        measurements = [
            time_call(method, *draw_scores(kind, size, seed, one_run), seed) for seed in seeds
        ]
        bound, seconds = np.median(measurements, axis=0)
        yield f"{bound:.3f} ({1000 * seconds:,.1f} ms)"


def compare_with_jax(kind: str, max_size: int) -> None:
    print_header("audit", "scores", "dpaudit", "jax-privacy, `Split`", "jax-privacy, default")
    sizes = [10**power for power in range(3, 8) if 10**power <= max_size]
    for one_run in (False, True):
        for claim in (APPROX, GAUSSIAN):
            iter_cells = partial(iter_timing_cells, kind=kind, one_run=one_run, sizes=sizes)
            has_split = one_run or claim is APPROX
            columns = (
                iter_cells(partial(compute_dpaudit_bound, claim, one_run)),
                iter_cells(partial(compute_jax_bound, claim, one_run, True))
                if has_split
                else ["–"] * len(sizes),
                iter_cells(partial(compute_jax_bound, claim, one_run, False)),
            )
            name = f"{'one run' if one_run else 'many runs'}, {'ε' if claim is APPROX else 'μ'}"
            for size, *cells in zip(sizes, *columns, strict=True):
                print_row(name, f"{size:,}", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["choices", "false-alarms", "mixtures", "reading", "jax"])
    parser.add_argument(
        "--scores", choices=SCORE_GENERATORS, default="gaussian", help="for the jax part"
    )
    parser.add_argument(
        "--most", dest="max_size", type=int, default=10**7, help="the largest number of scores"
    )
    options = parser.parse_args()
    {
        "choices": compare_methods,
        "false-alarms": measure_false_alarms,
        "mixtures": search_mixtures,
        "reading": partial(measure_reading, options.max_size),
        "jax": partial(compare_with_jax, options.scores, options.max_size),
    }[options.part]()
