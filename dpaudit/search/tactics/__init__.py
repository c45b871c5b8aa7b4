"""Tactics propose pairs. Each has one file, and `TACTICS` lists them in the order they run."""

from dpaudit.search.tactics import distances, group_testing, hill_climbing, mutation, path_bisection
from dpaudit.search.tactics.interface import (
    Context,
    Tactic,
    deduplicate_pairs,
    generate_initial_pairs,
)

TACTICS = (
    Tactic("bulk", group_testing.propose_pairs, is_screening=True),
    Tactic("paths", path_bisection.propose_pairs, is_screening=True),
    Tactic("climbing", hill_climbing.propose_pairs, is_screening=True),
    Tactic("distances", distances.propose_pairs),
    Tactic("mutation", mutation.propose_pairs),
)

__all__ = ["TACTICS", "Context", "Tactic", "deduplicate_pairs", "generate_initial_pairs"]
