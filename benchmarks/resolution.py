"""Check that an audit does not pass a mechanism that exceeds its claim by twice the resolution.

The resolution is measured on a mechanism that meets its claim exactly, and on one that spends 1.5
times the claim. Each seed's resolution is then tested with a fresh seed.
"""

import math

import numpy as np
from common import ASSERTION_SETTINGS, parse_arguments, print_table, select_cases
from dpaudit_mechanisms.suites.tunable import TUNABLE_MECHANISMS

import dpaudit


def measure_resolution(tunable, spend_ratio, options, settings):
    claimed = tunable.claim.claimed[tunable.claim.headline]

    def run_audit(true_value, seed):
        defaults = {"runs": options.runs, "ignore": tunable.ignore, "seed": seed, "workers": 1}
        defaults["max_excess"] = math.inf  # A coarse resolution alone must not prevent a pass.
        return dpaudit.audit(
            tunable.make_batched(true_value),
            tunable.claim,
            tunable.neighbors,
            **defaults | settings,
        )

    resolutions = {
        seed: run_audit(spend_ratio * claimed, seed).resolution.epsilon for seed in options.seeds
    }
    finite = {
        seed: resolution for seed, resolution in resolutions.items() if math.isfinite(resolution)
    }
    verdicts = [
        run_audit(claimed + 2 * resolution, seed + 10**6).verdict
        for seed, resolution in finite.items()
    ]
    not_passed_count = sum(verdict != "no-violation" for verdict in verdicts)
    return f"{np.median([*resolutions.values()]):.3g}", f"{not_passed_count} of {len(finite)}"


def iter_rows(options, settings):
    for tunable in select_cases(TUNABLE_MECHANISMS, options):
        yield (
            tunable.name,
            *measure_resolution(tunable, 1, options, settings),
            *measure_resolution(tunable, 1.5, options, settings),
        )


if __name__ == "__main__":
    options = parse_arguments(__doc__, seeds=20, runs=100_000)
    for name, settings in (("`audit`", {}), ("the assertions", ASSERTION_SETTINGS)):
        header = [f"defaults of {name}", "resolution", "not passed", "when overspent", "not passed"]
        print_table(header, iter_rows(options, settings))
