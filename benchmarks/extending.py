"""The effect of extending a logged audit on the false alarm rate and on the bound.

The mechanism is a count that spends exactly ε = 1 under AddRemove.
"""

import math
import statistics
import tempfile

from common import parse_arguments, print_table

import dpaudit

CLAIM, NEIGHBORS = dpaudit.PureDP(1), dpaudit.AddRemove(dpaudit.Floats(0, 1))


@dpaudit.batched
def release_count(data, size, rng):
    up, down = rng.geometric(1 - 1 / math.e, (2, size))
    return len(data) + up - down


def audit_in_rounds(total_run_counts, seed, confidence):
    with tempfile.TemporaryDirectory() as log:
        settings = {"seed": seed, "confidence": confidence, "workers": 1, "log": log}
        return [
            dpaudit.audit(release_count, CLAIM, NEIGHBORS, runs=runs, **settings)
            for runs in total_run_counts
        ][-1]


def iter_rows(options):
    for multiples in ([6], [1, 6], [1, 2, 3, 4, 5, 6]):
        total_run_counts = [options.runs * multiple for multiple in multiples]
        results = [audit_in_rounds(total_run_counts, seed, 0.9) for seed in options.seeds]
        bound = statistics.median(result.epsilon_lower for result in results)
        violation_count = sum(result.violated for result in results)
        yield ", ".join(f"{runs:,}" for runs in total_run_counts), violation_count, f"{bound:.2f}"


if __name__ == "__main__":
    options = parse_arguments(__doc__, seeds=50, runs=500)
    header = ["`runs` of each call", f"accused of {len(options.seeds)}", "median bound on ε"]
    print_table(header, iter_rows(options))
