"""Learners propose scores that separate two samples. They may overfit, since they prove nothing."""

from collections.abc import Callable, Iterable

from dpaudit.events.threshold import AnyScore
from dpaudit.learners import additive, frequencies, linear, row_matching, trees
from dpaudit.learners.contrast import Contrast, Effort

Learner = Callable[[Contrast, Effort], Iterable[AnyScore]]

LEARNERS: tuple[Learner, ...] = (
    frequencies.learn_ranges,
    frequencies.learn_cells,
    row_matching.learn_row_counts,
    linear.learn_weighted_sums,
    additive.learn_step_functions,
    trees.learn_trees,
)

__all__ = ["LEARNERS", "Contrast", "Effort", "Learner"]
