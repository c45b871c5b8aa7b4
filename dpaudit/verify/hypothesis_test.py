"""The base class of the fixed-size test and the sequential test."""

from dataclasses import dataclass, field

from dpaudit.claims import Claim
from dpaudit.events.threshold import AnyScore
from dpaudit.execution.sampler import Sampler
from dpaudit.options import FLOAT_BITS, Options
from dpaudit.verify.hypothesis import Finding
from dpaudit.verify.independence.cache_guard import CacheGuard
from dpaudit.verify.rounding import can_round


@dataclass(eq=False)
class HypothesisTest:
    """Whenever `findings` is read, all of its bounds hold except with probability `alpha`."""

    claim: Claim
    options: Options
    sampler: Sampler
    alpha: float
    cache_guard: CacheGuard
    findings: list[Finding] = field(default_factory=list, init=False)

    def _needs_rounding_guard(self, score: AnyScore) -> bool:
        return FLOAT_BITS in self.options.ignore and any(map(can_round, score.list_columns()))
