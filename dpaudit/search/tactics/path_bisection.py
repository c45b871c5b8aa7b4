"""Measures long chains of datasets, and bisects segments whose effect exceeds the adjacent ones'.

A branch, threshold, overflow or underflow leaks at only one step, which no fixed list can predict.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.neighbors import Pair
from dpaudit.search.tactics.interface import Context, deduplicate_pairs

_PATH_COUNT, _MAX_GENERATED_PAIRS = 2, 40
# Up to this many first steps are measured singly. After them, each segment doubles in length.
_MAX_SINGLE_STEPS = 64
# A segment's effect per step must exceed that of the adjacent segments by this share.
_EXACT_EXCESS, _NOISY_EXCESS = 1e-4, 0.3


def propose_pairs(context: Context) -> Iterator[Pair | None]:
    relation, best = context.relation, context.best_pairs[0]
    # One step may add many records.
    size_change = max(int(np.ptp([relation.record_count(dataset) for dataset in best.sides])), 1)
    length = max(context.max_record_count * best.distance // size_change, 2)
    generated = context.generator.generate_pairs([length], context.rng)
    pairs = deduplicate_pairs(itertools.islice(generated, _MAX_GENERATED_PAIRS))
    paths = list(itertools.islice((pair for pair in pairs if pair.distance > 4), _PATH_COUNT))
    for index, path in enumerate(paths):
        # Start at the smaller dataset, where a call is cheap.
        if relation.record_count(path.dataset) > relation.record_count(path.neighbor):
            path = path.flipped()
        dataset_budget = context.remaining_datasets // 2 if index == 0 else 0
        segments, effects = _measure_segments(context, path, dataset_budget)
        for component, segment in _find_anomalies(context, segments, effects):
            yield _bisect_segment(context, segment, component)


def _measure_segments(
    context: Context, path: Pair, dataset_budget: int
) -> tuple[list[Pair], Array]:
    spare_count = max(dataset_budget - path.distance.bit_length(), 1)
    single_count = min(spare_count, _MAX_SINGLE_STEPS, path.distance)
    stops = list(range(single_count + 1))
    while stops[-1] < path.distance:
        stops.append(min(2 * stops[-1], path.distance))
    stretch = context.relation.stretch
    segments = [pair for ends in itertools.pairwise(stops) if (pair := stretch(path, *ends))]
    batches = [context.measure_effects(segments[:single_count])]
    # Long segments are measured one at a time, since each one's cost predicts that of the next.
    for segment in segments[single_count:]:
        batches.append(context.measure_effects([segment]))
        if np.isnan(batches[-1]).any():
            break
    effects = np.vstack(batches)
    measured = np.flatnonzero(np.isfinite(effects).all(axis=1))
    return [segments[index] for index in measured], effects[measured]


def _find_anomalies(
    context: Context, segments: list[Pair], effects: Array
) -> Iterator[tuple[int, Pair]]:
    """Yield, for each effect component, the segment that most exceeds its adjacent segments."""
    if len(segments) < 2:
        return
    distances = np.array([segment.distance for segment in segments])[:, None]
    slopes = np.pad(effects / distances, ((1, 1), (0, 0)), "reflect")
    # A change of location is expected to continue along the chain, unlike the other components.
    expected = np.maximum(slopes[:-2], slopes[2:]) * distances
    expected[:, 1:] = np.minimum(slopes[:-2], slopes[2:])[:, 1:] * np.minimum(distances, 2)
    excess = effects - expected * (1 + (_EXACT_EXCESS if context.is_exact else _NOISY_EXCESS))
    for component in reversed(range(effects.shape[1])):
        if excess[:, component].max() > _NOISY_EXCESS:
            yield component, segments[int(excess[:, component].argmax())]


def _bisect_segment(context: Context, pair: Pair, component: int) -> Pair | None:
    """Keep the half with the larger effect per step, until the datasets are direct neighbours."""
    while pair.distance > 1:
        middle, stretch = pair.distance // 2, context.relation.stretch
        parts = stretch(pair, 0, middle), stretch(pair, middle, pair.distance)
        halves = [half for half in parts if half and half.distance < pair.distance]
        slopes = context.measure_effects(halves)[:, component] / [half.distance for half in halves]
        if not np.nan_to_num(slopes).any():
            return None
        pair = halves[int(np.nanargmax(slopes))]
    return pair
