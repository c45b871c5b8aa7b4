"""Shrinks a violation to the closest, smallest and simplest datasets that still show one."""

import itertools

from dpaudit.events import Graded, Threshold
from dpaudit.learners import Effort
from dpaudit.neighbors import Pair
from dpaudit.search.estimation.estimate import Estimate, Goal, estimate_pair
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.generators import PairGenerator
from dpaudit.search.hypotheses import Proposal, build_proposal
from dpaudit.search.samples import Samples
from dpaudit.search.tactics import deduplicate_pairs
from dpaudit.verify import Finding

_MAX_ATTEMPTS, _MIN_SIDE_RUNS, _MAX_SIDE_RUNS = 12, 6, 8_000
# A simpler pair must be predicted to refute the claim by this many standard errors.
REFUTATION_MARGIN = 1.5


def shrink_violation(
    samples: Samples, finding: Finding, forecast: Forecast, run_budget: int
) -> Proposal | None:
    """Use at most `run_budget` runs to find a simpler pair on which `forecast` still refutes."""
    event, budget = finding.witness.event, samples.sampler.budget
    if not isinstance(event, Threshold | Graded):
        return None
    goal = Goal(finding.witness.channel, forecast.claim.headline)
    run_limit = budget.used_runs + run_budget
    rung = min(max(run_budget // _MAX_ATTEMPTS, _MIN_SIDE_RUNS), _MAX_SIDE_RUNS)
    best: Estimate | None = None
    tried_keys: set[object] = set()
    for _ in range(_MAX_ATTEMPTS):
        simpler_pairs = list_simpler_pairs(samples.generator, best.pair if best else finding.pair)
        pair = next((pair for pair in simpler_pairs if pair.key not in tried_keys), None)
        if not pair or budget.used_runs + samples.count_missing_runs(pair.sides, rung) > run_limit:
            break
        tried_keys.add(pair.key)
        samples.draw_runs([pair], rung)
        # A newly learned score is harder to read, so raw columns and the known score come first.
        for effort in (None, Effort.LOW) if samples.count_runs(pair) >= 2 else ():
            tables, channels = samples.get_tables(pair), samples.channels
            estimates = estimate_pair(pair, tables, channels, forecast, effort, [event.score])
            if goal in estimates and forecast.can_refute(
                estimates[goal].rates, pair.distance, REFUTATION_MARGIN
            ):
                best = estimates[goal] if samples.confirm_chain(pair) else best
                break
    return build_proposal(best, goal, forecast, samples.get_tables(best.pair)) if best else None


def list_simpler_pairs(generator: PairGenerator, pair: Pair) -> list[Pair]:
    relation = generator.relation

    def measure_complexity(pair: Pair) -> tuple[int, int, int, str]:
        size = sum(map(relation.record_count, pair.sides))
        text = str(sorted(str(relation.show(d)) for d in pair.sides)) if size < 5000 else ""
        return pair.distance, size, len(text), text

    distances = sorted({1, pair.distance // 4, pair.distance // 2} - {0, pair.distance})
    shortened = (generator.shorten_pair(pair, distance) for distance in distances)
    limit = measure_complexity(pair)
    proposals = itertools.chain(*shortened, generator.simplify_pair(pair))
    unique = deduplicate_pairs(proposals, pair.distance)
    return [
        other for other in unique if other.key != pair.key and measure_complexity(other) < limit
    ]
