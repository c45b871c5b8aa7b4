"""Bounds on mechanisms that the search was not tuned on, against exact answers and limits."""

import numpy as np
from common import audit_seeds, parse_arguments, print_table, select_cases
from dpaudit_mechanisms.suites import held_out
from limits import compute_limit

CONFIDENCE = 0.95


def iter_rows(options):
    for case in select_cases(held_out.CASES, options):
        bounds = [
            result.bounds[case.bound]
            for result in audit_seeds(case, options, confidence=CONFIDENCE)
        ]
        limit = compute_limit(case.known_attacks, case.claim, case.bound, options.runs, CONFIDENCE)[
            0
        ]
        median = np.median(bounds)
        ratios = median / case.exact, min(bounds) / case.exact, median / limit
        yield case.name, case.bound, f"{case.exact:.4g}", *(f"{ratio:.3f}" for ratio in ratios)


if __name__ == "__main__":
    header = ["mechanism", "bound", "exact", "median ÷ exact", "worst ÷ exact", "median ÷ limit"]
    print_table(header, iter_rows(parse_arguments(__doc__, seeds=3, runs=1e6)))
