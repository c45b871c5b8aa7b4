"""The false alarm rate of complete audits on mechanisms that meet their claims exactly.

The confidence is 0.9, so that a few hundred audits can measure the rate. Each seed is run batched
and unbatched, with and without `stop_early`.
"""

import itertools
from collections import Counter

from common import parse_arguments, print_table, select_cases
from dpaudit_mechanisms.suites.tunable import TUNABLE_MECHANISMS

import dpaudit

CONFIDENCE = 0.9


def iter_rows(options):
    total_verdicts = Counter()
    for tunable in select_cases(TUNABLE_MECHANISMS, options):
        claimed, cells = tunable.claim.claimed[tunable.claim.headline], []
        for make_mechanism, stop_early in itertools.product(
            (tunable.make_batched, tunable.make_unbatched), (False, True)
        ):
            settings = {"runs": options.runs, "confidence": CONFIDENCE, "stop_early": stop_early}
            case = make_mechanism(claimed), tunable.claim, tunable.neighbors
            verdicts = Counter(
                dpaudit.audit(
                    *case, ignore=tunable.ignore, seed=seed, workers=1, **settings
                ).verdict
                for seed in options.seeds
            )
            total_verdicts += verdicts
            cells.append(f"{verdicts['violation']} + {verdicts['inconclusive']}")
        yield tunable.name, ", ".join(tunable.ignore) or "nothing", *cells
    print(f"\nOf {total_verdicts.total():,} audits: {dict(total_verdicts)}")


if __name__ == "__main__":
    options = parse_arguments(__doc__, seeds=50, runs=100_000)
    forms = ["batched", "batched, `stop_early`", "plain", "plain, `stop_early`"]
    print_table(
        [f"violations + inconclusive of {len(options.seeds)}", "waived", *forms], iter_rows(options)
    )
