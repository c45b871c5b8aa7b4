"""Traces of every mechanism in the project, including the traced column of docs/mechanisms.md."""

import math
from collections import Counter
from functools import partial

import numpy as np
from common import (
    is_selected,
    measure_cpu_seconds,
    parse_arguments,
    print_table,
    replay_calls,
    select_cases,
    select_spec_paths,
)
from dpaudit_mechanisms import composition, counting_queries
from dpaudit_mechanisms.adaptive_gaussians import adaptive_gaussians, exact_mu
from dpaudit_mechanisms.distributions import compute_gaussian_epsilon
from dpaudit_mechanisms.gaussian import gaussian
from dpaudit_mechanisms.laplace import laplace
from dpaudit_mechanisms.suites import bugs, held_out, means, pipelines, sniper
from dpaudit_mechanisms.suites.tunable import TUNABLE_MECHANISMS
from scipy.optimize import brentq

import dpaudit
from dpaudit.spec.files import read_spec
from dpaudit.spec.formulas import compute_exact_answers

# These DP-Sniper cases meet their claim of ε = 0.1.
CORRECT_SNIPER_NAMES = {
    "Laplace",
    "NoisyHist1",
    "NoisyMax1",
    "NoisyMax2",
    "SVT1",
    "SVT2",
    "LaplaceParallel",
    "NumericalSVT",
}


def trace_seeds(mechanism, claim, neighbors, options):
    return [
        dpaudit.trace(mechanism, claim, neighbors, options.runs, seed) for seed in options.seeds
    ]


def format_verdicts(traces):
    counts = Counter(trace.verdict for trace in traces)
    return ", ".join(f"{verdict} ({count})" for verdict, count in counts.items())


def compute_laplace_epsilon(k, query_epsilon, delta):
    def compute_excess_delta(epsilon):
        return composition.compute_composed_laplace_delta(k, query_epsilon, epsilon) - delta

    if k == 1:
        return query_epsilon + 2 * math.log1p(-delta)
    return brentq(compute_excess_delta, 0, k * query_epsilon)


def iter_exactness_rows(options):
    scalar, counts = dpaudit.L1(1, -100, 100), dpaudit.LInf(50, 0, 100, integers=True)
    query_epsilon = composition.split_epsilon_advanced(50, 1, 1e-9)
    zcdp_mu = 50**0.5 / composition.zcdp_deviation(50)
    # Each of these returns a function from δ to the exact ε.
    laplace_curve = partial(partial, compute_laplace_epsilon)
    gaussian_curve = partial(partial, compute_gaussian_epsilon)
    for name, mechanism, neighbors, compute_exact_epsilon in (
        ("Laplace", laplace, scalar, laplace_curve(1, 1.0)),
        ("Gaussian", gaussian, scalar, gaussian_curve(1.0)),
        ("adaptive Gaussians", adaptive_gaussians, scalar, gaussian_curve(exact_mu())),
        ("counts, basic", counting_queries.basic, counts, laplace_curve(50, 0.02)),
        ("counts, advanced", counting_queries.advanced, counts, laplace_curve(50, query_epsilon)),
        ("counts, zCDP", counting_queries.zcdp, counts, gaussian_curve(zcdp_mu)),
    ):
        if is_selected(name, options):
            cells = []
            for delta in (1e-6, 1e-9, 1e-12):
                traces = trace_seeds(mechanism, dpaudit.ApproxDP(10, delta), neighbors, options)
                min_spent = min(trace.spent for trace in traces)
                cells.append(f"{min_spent / compute_exact_epsilon(delta):.5f}")
            yield name, *cells


def iter_catalog_rows(options, correct_traces):
    for path in select_spec_paths(options):
        spec = read_spec(path)
        for case in spec.cases:
            traces = trace_seeds(case.mechanism, case.claim, case.neighbors, options)
            if case.expected != "violation":
                correct_traces["reference mechanisms"] += traces
            exact = compute_exact_answers(spec, case).get(case.claim.headline)
            spent = "" if traces[0].verdict == "inconclusive" else f"{traces[0].spent:.4g}"
            yield (
                path.stem,
                case.claim,
                "" if exact is None else f"{exact:.4g}",
                spent,
                format_verdicts(traces),
            )


def iter_bug_rows(options, correct_traces):
    for bug in select_cases(bugs.CASES, options):
        traces, fixed_traces = (
            trace_seeds(mechanism, bug.claim, bug.neighbors, options)
            for mechanism in (bug.mechanism, bug.fixed)
        )
        correct_traces["fixed versions"] += fixed_traces
        source_line = "".join(f"`{finding.source}`" for finding in traces[0].findings[:1])
        yield (
            bug.name,
            format_verdicts(traces),
            f"{traces[0].spent:.4g}",
            source_line,
            format_verdicts(fixed_traces),
        )


def iter_pipeline_rows(options):
    """Trace at the default budget, since each of these bugs needs a particular pair."""
    for bug in select_cases(pipelines.BUGS, options):
        case = bug.mechanism, bug.claim, bug.neighbors
        yield bug.name, format_verdicts(dpaudit.trace(*case, seed=seed) for seed in options.seeds)


def iter_control_rows(options, correct_traces):
    suite_cases = [
        *held_out.CASES,
        *means.CONTROLS,
        *(case for case in sniper.CASES if case.name in CORRECT_SNIPER_NAMES),
    ]
    cases = [(case.name, case.mechanism, case.claim, case.neighbors) for case in suite_cases]
    for tunable in TUNABLE_MECHANISMS:
        mechanism = tunable.make_unbatched(tunable.claim.claimed[tunable.claim.headline])
        cases.append((tunable.name, mechanism, tunable.claim, tunable.neighbors))
    for name, *case in cases:
        if is_selected(name, options):
            correct_traces["suite rows"] += trace_seeds(*case, options)
    for name, traces in correct_traces.items():
        counts = Counter(trace.verdict for trace in traces)
        yield name, len(traces), counts["no-violation"], counts["inconclusive"], counts["overspent"]


def release_with_numpy(data, rng):
    matrix = np.sort(np.resize(data, 300_000) * np.arange(300_000) % 1).reshape(3, -1)
    return np.zeros(100) * matrix.sum() + data.sum() + rng.laplace(0, 100, 100)


def release_with_pandas(data, rng):
    counts = [data.groupby("kind")["value"].sum().reindex(range(9), fill_value=0) for _ in "abc"]
    return [count + rng.laplace(0, 3, 9) for count in counts]


def release_with_python(data, rng):
    return sum(min(max(record, 0), 1) for record in data * 500) / 500 + rng.laplace(0, 1)


def measure_overhead(mechanism, neighbors, runs):
    """Return the CPU seconds of an untraced call, and the ratio of a traced call to it."""
    run_trace = partial(dpaudit.trace, mechanism, dpaudit.PureDP(2), neighbors, runs, 1)
    trace = run_trace()
    make_dataset = trace.pair.maker((0, 0))
    datasets = (make_dataset() for _ in range(100))
    call_seconds = measure_cpu_seconds(partial(replay_calls, mechanism, datasets)) / 100
    return call_seconds, measure_cpu_seconds(run_trace) / trace.runs / call_seconds


def iter_timing_rows(options):
    floats = dpaudit.Floats(0, 1)
    rows = dpaudit.Rows(kind=dpaudit.Integers(0, 8), value=floats)
    for name, mechanism, neighbors in (
        ("NumPy", release_with_numpy, dpaudit.ReplaceOne(floats, size=9, container="numpy")),
        ("pandas", release_with_pandas, dpaudit.ReplaceOne(rows, size=9, container="pandas")),
        ("a Python loop", release_with_python, dpaudit.ReplaceOne(floats, size=9)),
    ):
        if is_selected(name, options):
            call_seconds, ratio = measure_overhead(mechanism, neighbors, options.runs)
            yield name, f"{call_seconds * 1000:.1f} ms", f"{ratio:.1f}"


if __name__ == "__main__":
    options = parse_arguments(__doc__, seeds=3, runs=500)
    correct_traces = {"reference mechanisms": [], "fixed versions": [], "suite rows": []}
    header = ["spent ÷ exact, worst seed", "δ = 1e-6", "1e-9", "1e-12"]
    print_table(header, iter_exactness_rows(options))
    header = ["spec", "claim", "exact", "traced", "verdict"]
    print_table(header, iter_catalog_rows(options, correct_traces))
    header = ["bug", "verdict", "spent", "line", "fixed version"]
    print_table(header, iter_bug_rows(options, correct_traces))
    print_table(["pipeline bug", "verdict"], iter_pipeline_rows(options))
    header = ["correct code", "traces", "within budget", "inconclusive", "overspent"]
    print_table(header, iter_control_rows(options, correct_traces))
    header = ["work done in", "a plain call", "a whole trace ÷ its calls' plain time"]
    print_table(header, iter_timing_rows(options))
