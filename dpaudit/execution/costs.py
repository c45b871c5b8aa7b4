"""Estimates the duration of one run from the size of its dataset."""

import math

# Timings are noisy, so only growth beyond this fraction of the minimum time counts.
_TIMING_JITTER = 0.02
_MAX_EXPONENT = 3.0


class CostModel:
    def __init__(self) -> None:
        self._timings: dict[int, tuple[float, int, int]] = {}
        """Maps the bit length of a size to (seconds per run, run count, size)."""

    @property
    def min_seconds_per_run(self) -> float:
        return min((seconds for seconds, *_ in self._timings.values()), default=0.0)

    def record_timing(self, size: int, run_count: int, seconds: float) -> None:
        """Keep the lower time per run, since call overhead and pauses only add time."""
        bucket, seconds_per_run = size.bit_length(), seconds / run_count
        best_seconds, max_run_count, _ = self._timings.get(bucket, (math.inf, 0, 0))
        if run_count > 4 * max_run_count or seconds_per_run < best_seconds:
            self._timings[bucket] = seconds_per_run, max(run_count, max_run_count), size

    def estimate_seconds(self, size: int) -> float:
        """Extrapolate beyond the timed sizes by their power law, and at least linearly."""
        buckets = [bucket for bucket in sorted(self._timings) if bucket <= size.bit_length()]
        if not buckets:
            return self.min_seconds_per_run
        min_seconds = self.min_seconds_per_run
        previous_seconds, _, previous_size = self._timings[buckets[max(len(buckets) - 2, 0)]]
        seconds, _, timed_size = self._timings[buckets[-1]]
        growth = max(seconds - (1 + _TIMING_JITTER) * min_seconds, 0)
        exponent = 1.0
        if previous_seconds > 2 * min_seconds and timed_size > previous_size > 0:
            growth_ratio = max(growth / (previous_seconds - min_seconds), 1)
            slope = math.log(growth_ratio) / math.log(timed_size / previous_size)
            exponent = min(max(slope, 1), _MAX_EXPONENT)
        return min_seconds + growth * float((size / max(timed_size, 1)) ** exponent if size else 1)
