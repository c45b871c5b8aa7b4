"""Audits of leaks that depend on one filter, value or dataset size."""

import common
from dpaudit_mechanisms.suites import needles


def iter_rows(options):
    for case in common.select_cases(needles.CASES, options):
        runs = options.runs or case.runs
        assertion_results = common.audit_seeds(
            case, options, runs=runs, **common.ASSERTION_SETTINGS
        )
        audit_results = common.audit_seeds(case, options, runs=runs)
        refutations = map(common.format_violation_count, (audit_results, assertion_results))
        yield case.name, f"{runs:,}", *refutations, common.format_median_runs(assertion_results)


if __name__ == "__main__":
    header = ["leak", "budget", "refuted by `audit`", "by the assertions", "their median runs"]
    common.print_table(header, iter_rows(common.parse_arguments(__doc__, seeds=10)))
