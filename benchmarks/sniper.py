"""Bounds on the DP-Sniper suite, compared with the published bounds and the reference limits."""

import time
from functools import partial

import numpy as np
from common import (
    audit_seeds,
    measure_cpu_seconds,
    parse_arguments,
    print_table,
    run_bare_loop,
    select_cases,
)
from dpaudit_mechanisms.suites import sniper
from limits import compute_sniper_limit

FLOAT_RUN_COUNT = 800_000


def iter_rows(options):
    ratios, audit_seconds, bare_seconds = [], 0.0, 0.0
    for case in select_cases(sniper.CASES, options):
        start_time = time.process_time()
        results = audit_seeds(case, options, confidence=sniper.CONFIDENCE)
        audit_seconds += (time.process_time() - start_time) / len(results)
        data = np.array(results[0].witness.dataset)
        bare_seconds += measure_cpu_seconds(
            partial(run_bare_loop, case.mechanism, data, options.runs)
        )
        bounds = [result.epsilon_lower for result in results]
        median = float(np.median(bounds))
        ratios.append(median / case.published)
        limit = (
            ""
            if options.max_distance
            else f"{compute_sniper_limit(case.name, options.runs)[0]:.4g}"
        )
        yield (
            case.name,
            case.published,
            f"{median:.4g}",
            f"{ratios[-1]:.3f}",
            f"{min(bounds):.4g}",
            limit,
        )
    yield "geometric mean", "", "", f"{np.prod(ratios) ** (1 / len(ratios)):.3f}", "", ""
    print(
        f"\n{audit_seconds:.1f} CPU s for one seed: {audit_seconds / bare_seconds:.1f} times "
        f"the bare loop's {bare_seconds:.1f} s."
    )


def iter_float_rows(options):
    for case in select_cases(sniper.FLOAT_CASES, options):
        results = audit_seeds(case, options, confidence=sniper.CONFIDENCE, runs=FLOAT_RUN_COUNT)
        bounds = [result.epsilon_lower for result in results]
        yield case.name, f"{np.median(bounds):.2f}", f"{min(bounds):.2f}"


if __name__ == "__main__":
    options = parse_arguments(__doc__, seeds=9, runs=1e6)
    print_table(
        ["row", "published", "median", "÷ published", "worst seed", "limit"], iter_rows(options)
    )
    print_table(
        [f"float bits, {FLOAT_RUN_COUNT:,} runs", "median", "worst seed"], iter_float_rows(options)
    )
