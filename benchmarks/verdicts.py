"""Run counts to refute the broken means with `stop_early`, and false alarms on the correct one."""

import numpy as np
from common import audit_seeds, parse_arguments, print_table, select_cases
from dpaudit_mechanisms.suites import means

EARLY_RUN_COUNT = 3_000


def iter_rows(options):
    for case in select_cases((*means.CASES, *means.CONTROLS), options):
        results = audit_seeds(case, options, confidence=0.95, stop_early=True)
        run_counts = np.array([result.runs for result in results])
        is_refuted = np.array([result.violated for result in results])
        published = (getattr(case, name, None) or "" for name in ("gonzalez", "apt"))
        is_refuted_early = is_refuted & (run_counts <= EARLY_RUN_COUNT)
        rates = f"{is_refuted.mean():.0%}", f"{is_refuted_early.mean():.0%}"
        yield case.name, *published, f"{run_counts.mean():,.0f}", f"{run_counts.max():,}", *rates


if __name__ == "__main__":
    header = [
        "row",
        "González",
        "APT",
        "mean runs",
        "most",
        "refuted",
        f"within {EARLY_RUN_COUNT:,}",
    ]
    print_table(header, iter_rows(parse_arguments(__doc__, seeds=100, runs=20_000)))
