"""Audits of the specs in audits/ over several seeds, with each bound ÷ its exact answer."""

from dataclasses import replace

import numpy as np
from common import (
    format_violation_count,
    parse_arguments,
    print_table,
    select_spec_paths,
)

from dpaudit.auditing import run_audit
from dpaudit.spec.files import read_spec
from dpaudit.spec.formulas import compute_exact_answers


def iter_rows(options):
    for path in select_spec_paths(options):
        spec = read_spec(path)
        for case in spec.cases:
            seeded_options = (replace(spec.options, seed=seed, workers=1) for seed in options.seeds)
            results = [
                run_audit(case.mechanism, case.claim, case.neighbors, audit_options)
                for audit_options in seeded_options
            ]
            leading_cells = (
                path.stem,
                case.claim,
                f"{spec.options.runs:,}",
                format_violation_count(results),
            )
            for name, exact in compute_exact_answers(spec, case).items() or [
                (case.claim.headline, None)
            ]:
                bounds = np.array([result.bounds[name] for result in results])
                is_known = exact and np.isfinite(exact)
                ratios = [
                    f"{statistic(bounds) / exact:.3f}" if is_known else ""
                    for statistic in (np.median, min)
                ]
                answer = "" if exact is None else f"{exact:.4g}"
                yield *leading_cells, name, answer, f"{np.median(bounds):.4g}", *ratios


if __name__ == "__main__":
    header = ["spec", "claim", "runs", "refuted", "bound", "exact", "median", "÷ exact", "worst"]
    print_table(header, iter_rows(parse_arguments(__doc__, seeds=5)))
