"""Audits of twenty bugs and their fixed versions, with the settings of `assert_no_violation`."""

import common
from dpaudit_mechanisms.suites import bugs


def iter_rows(options):
    for case in common.select_cases(bugs.CASES, options):
        broken = common.audit_seeds(case, options, **common.ASSERTION_SETTINGS)
        fixed = common.audit_seeds(case, options, case.fixed, **common.ASSERTION_SETTINGS)
        refutations, false_alarms = map(common.format_violation_count, (broken, fixed))
        yield case.name, refutations, common.format_median_runs(broken), false_alarms


if __name__ == "__main__":
    header = ["bug", "refuted", "median runs", "fixed version refuted"]
    common.print_table(header, iter_rows(common.parse_arguments(__doc__, seeds=3, runs=100_000)))
