"""Bounds on synthetic tables from dpaudit, and from an expert attack that is given the pair.

python benchmarks/synthetic.py [rows...] [--seeds N]

The MWEM and MST rows need smartnoise-synth, and run only when named.
"""

import statistics
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from common import is_selected, parse_arguments, print_table
from dpaudit_mechanisms.suites.synthetic import ChainSynthesizer
from expert import compute_expert_bound

import dpaudit
from dpaudit import AddRemove, GaussianDP, Integers, PureDP, Rows

WIDE_CHAIN = ChainSynthesizer(10, column_count=10, value_count=4, cells="text")
CHAINS = [
    *((ChainSynthesizer(epsilon), run_count) for epsilon in (4, 10) for run_count in (300, 2000)),
    (WIDE_CHAIN, 1000),
    (replace(WIDE_CHAIN, rows=1000), 1000),
    *((replace(WIDE_CHAIN, cells=cells, form=form), 1000) for cells, form in (
        ("integers", "matrix"), ("text", "dicts"), ("floats", "frame")
    )),
]  # fmt: skip
audit = partial(dpaudit.audit, confidence=0.95, workers=1)


def compare_bounds(name, mechanism, relation, sample, shape, run_count, seeds):
    audit_bounds = [
        audit(mechanism, PureDP(1), relation, runs=run_count, seed=seed).bounds["epsilon"]
        for seed in seeds
    ]
    expert_bounds = [compute_expert_bound(sample, *shape, run_count, seed) for seed in seeds]
    ratio = statistics.median(audit_bounds) / statistics.median(expert_bounds)
    summaries = (
        f"{statistics.median(bounds):.2f} ({min(bounds):.2f})"
        for bounds in (expert_bounds, audit_bounds)
    )
    return name, f"{run_count:,}", *summaries, round(ratio, 2)


def iter_chain_rows(options):
    for chain, run_count in CHAINS:
        name = (
            f"chain, ε = {chain.epsilon}, {chain.row_count:,} × {chain.column_count} {chain.cells}"
        )
        if is_selected(name := f"{name}, {chain.form}", options):
            shape = chain.column_count, chain.value_count
            yield compare_bounds(
                name, chain, chain.neighbors, chain.sample_codes, shape, run_count, options.seeds
            )


def load_smartnoise(value_count, **limits):
    sys.path.insert(0, str(Path(__file__).parents[1] / "audits" / "slow_libraries"))
    import smartnoise_synth_cases

    records = Rows(**dict.fromkeys("abc", Integers(0, value_count - 1)))
    return smartnoise_synth_cases, AddRemove(records, container="pandas", **limits)


def make_mwem_row(options):
    cases, relation = load_smartnoise(3)
    mwem = partial(cases.synthesize_mwem, epsilon=10.0, pin_range=True)

    def sample_codes(records, rng):
        return mwem(pd.DataFrame(records, columns=[*"abc"])).to_numpy()

    return compare_bounds("MWEM, ε = 10", mwem, relation, sample_codes, (3, 3), 1000, options.seeds)


def iter_mst_rows(options):
    """Audit MST, whose ρ at (ε, δ) = (1, 0.01) equals μ = 0.455. It cannot fit an empty table."""
    cases, relation = load_smartnoise(2, min_size=1)
    mst = partial(cases.synthesize_mst, epsilon=1.0, delta=0.01)
    for seed in options.seeds:
        result = audit(mst, GaussianDP(0.455), relation, runs=options.runs or 1000, seed=seed)
        yield seed, f"{result.runs:,}", f"{result.bounds['mu']:.3f}"


if __name__ == "__main__":
    options = parse_arguments(__doc__, seeds=9)
    if "MST" in options.rows:
        print_table(["seed", "fits", "μ at least"], iter_mst_rows(options))
    rows = list(iter_chain_rows(options))
    if "MWEM" in options.rows:
        rows.append(make_mwem_row(options))
    if rows:
        header = ["generator", "calls", "expert (worst seed)", "dpaudit (worst seed)", "ratio"]
        print_table(header, rows)
        mean_ratio = statistics.geometric_mean(max(row[-1], 1e-9) for row in rows)
        print(f"Geometric mean: {mean_ratio:.2f}")
