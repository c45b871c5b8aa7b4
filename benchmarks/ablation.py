"""Ablation study: rerun the suites with one tactic or learner disabled at a time.

"Bounds" is the geometric mean of bound ÷ published on the DP-Sniper suite. "Runs" is the geometric
mean of the run count to refute the `bugs` and `needles` cases. A miss counts as the whole budget.
"""

from unittest.mock import patch

import numpy as np
from common import ASSERTION_SETTINGS, audit_seeds, is_selected, parse_arguments, print_table
from dpaudit_mechanisms.suites import bugs, needles, sniper

from dpaudit import learners
from dpaudit.search import tactics

# The filter cases differ only in the cell that they select, so the last few represent them all.
LEAK_CASES = (*bugs.CASES, *needles.CASES[-10:])


def measure_suites(options):
    ratios = [
        [
            result.epsilon_lower / case.published
            for result in audit_seeds(case, options, confidence=0.9)
        ]
        for case in sniper.CASES
    ]
    results = [
        result
        for case in LEAK_CASES
        for result in audit_seeds(case, options, runs=100_000, **ASSERTION_SETTINGS)
    ]
    bounds = np.exp(np.log(np.maximum(ratios, 0.01)).mean())
    runs = np.exp(np.log([result.runs for result in results]).mean())
    return f"{bounds:.3f}", f"{runs:,.0f}", sum(not result.violated for result in results)


def iter_rows(options):
    if is_selected("nothing", options):
        yield "nothing", *measure_suites(options)
    for module, name in ((tactics, "TACTICS"), (learners, "LEARNERS")):
        components = getattr(module, name)
        for component in components:
            label = (
                getattr(component, "name", None)
                or f"{component.__module__.split('.')[-1]}.{component.__name__}"
            )
            if is_selected(label, options):
                with patch.object(
                    module, name, tuple(other for other in components if other is not component)
                ):
                    yield label, *measure_suites(options)


if __name__ == "__main__":
    print_table(
        ["turned off", "bounds", "runs", "leaks missed"],
        iter_rows(parse_arguments(__doc__, 2, runs=1e6)),
    )
