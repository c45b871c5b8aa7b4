"""Audits of pipelines that the search was not tuned on: bugs, their fixes and exact answers."""

import numpy as np
from common import (
    ASSERTION_SETTINGS,
    audit_seeds,
    format_median_runs,
    format_violation_count,
    parse_arguments,
    print_table,
    select_cases,
)
from dpaudit_mechanisms.suites import pipelines

CONFIDENCE = 0.95
# A fixed version uses its whole budget, and a call on a frame costs tens of calls on a list.
MAX_FIXED_FRAME_RUNS = 5000


def make_bug_row(name, broken, fixed):
    inconclusive_count = sum(result.verdict == "inconclusive" for result in fixed)
    return (
        name,
        format_violation_count(broken),
        format_median_runs(broken),
        format_violation_count(fixed),
        f"{inconclusive_count} of {len(fixed)}",
    )


def iter_bug_rows(options):
    all_broken, all_fixed = [], []
    for case in select_cases(pipelines.BUGS, options):
        uses_frames = getattr(case.neighbors, "container", None) in ("pandas", "polars")
        fixed_runs = min(options.runs, MAX_FIXED_FRAME_RUNS) if uses_frames else options.runs
        broken = audit_seeds(case, options, **ASSERTION_SETTINGS)
        fixed = audit_seeds(case, options, case.fixed, runs=fixed_runs, **ASSERTION_SETTINGS)
        all_broken += broken
        all_fixed += fixed
        note = f" (fixed version: {fixed_runs:,} runs)" if fixed_runs < options.runs else ""
        yield make_bug_row(case.name + note, broken, fixed)
    if all_broken:
        yield make_bug_row("all", all_broken, all_fixed)


def format_ratios(ratios):
    return f"{np.median(ratios):.3f}", f"{min(ratios):.3f}"


def iter_exact_rows(options):
    all_ratios = []
    for case in select_cases(pipelines.EXACT, options):
        results = audit_seeds(case, options, confidence=CONFIDENCE)
        ratios = [result.bounds[case.bound] / case.exact for result in results]
        all_ratios += ratios
        yield case.name, case.bound, f"{case.exact:.4g}", *format_ratios(ratios)
    if all_ratios:
        yield "all", "", "", *format_ratios(all_ratios)


if __name__ == "__main__":
    options = parse_arguments(__doc__, seeds=2, runs=100_000)
    print_table(
        ["bug", "refuted", "median runs", "fixed version refuted", "fixed version inconclusive"],
        iter_bug_rows(options),
    )
    print_table(
        ["mechanism", "bound", "exact", "median ÷ exact", "worst ÷ exact"], iter_exact_rows(options)
    )
