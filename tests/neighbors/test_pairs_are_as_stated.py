"""Checks the mechanism's input for every generated pair against independent oracles."""

import itertools
import math
from datetime import UTC
from fractions import Fraction
from random import Random

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dpaudit import (
    L1,
    AddRemove,
    AuditError,
    Categories,
    Dates,
    Floats,
    Integers,
    LInf,
    Local,
    Nullable,
    ReplaceOne,
    Rows,
    Strings,
)
from dpaudit.search.generators import create_generator

property_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**16)


def make_range_strategy(numbers):
    return st.lists(numbers, min_size=2, max_size=2, unique=True).map(sorted)


column_domains = st.one_of(
    st.builds(
        lambda limits, nan: Floats(*limits, nan=nan),
        make_range_strategy(st.floats(allow_nan=False)),
        st.booleans(),
    ),
    make_range_strategy(st.integers(-(2**70), 2**70)).map(lambda limits: Integers(*limits)),
    st.sampled_from([Floats(0, 1), Integers(0, 1), Categories(["x", None, (1, 2)])]),
    st.builds(Strings, st.none() | st.integers(1, 9)),
    *(
        make_range_strategy(values).map(lambda limits: Dates(*limits))
        for values in (st.dates(), st.datetimes(timezones=st.just(UTC)))
    ),
)
column_domains |= st.builds(Nullable, column_domains)
domains = column_domains | st.builds(Rows, first=column_domains, second=column_domains)


def contains_value(domain, value):
    match domain:
        case Floats():
            is_nan = domain.nan and value != value
            return type(value) is float and (is_nan or domain.low <= value <= domain.high)
        case Integers():
            return type(value) is int and domain.low <= value <= domain.high
        case Strings():
            return type(value) is str and len(value) <= (domain.max_length or math.inf)
        case Dates():
            return type(value) is type(domain.low) and domain.low <= value <= domain.high
        case Nullable():
            return value is None or contains_value(domain.domain, value)
        case Categories():
            return value in domain.values
    return list(value) == list(domain.columns) and all(
        contains_value(domain.columns[name], cell) for name, cell in value.items()
    )


@st.composite
def draw_record_relation(draw):
    domain, size = draw(domains), draw(st.integers(1, 12))
    rng = Random(draw(seeds))
    records = (rng.choice([domain.draw(rng), *domain.notable()[:2]]) for _ in range(size))
    around = [domain.plain(record) for record in records] if draw(st.booleans()) else None
    if draw(st.booleans()):
        return ReplaceOne(domain, size=size, around=around)
    return AddRemove(
        domain,
        min_size=draw(st.integers(0, size - 1)),
        max_size=draw(st.none() | st.integers(size, size + 20)),
        per_person=draw(st.integers(1, 4)),
        around=around,
    )


@st.composite
def draw_vector_relation(draw):
    integers = draw(st.booleans())
    limits = [-math.inf, -1e9, -3.3, -1, 0, 0.1, 1, 2.5, 10, 1e6, 1e15, math.inf]
    low, high = draw(make_range_strategy(st.sampled_from(limits)))
    return draw(st.sampled_from([L1, LInf]))(
        draw(st.integers(1, 6)),
        low,
        high,
        sensitivity=draw(st.sampled_from([1, 2.5, 7] if integers else [0.1, 1 / 3, 1, 7])),
        integers=integers,
    )


def is_in_domain(relation, data):
    match relation:
        case Local():
            return contains_value(relation.records, data)
        case L1() | LInf():
            return (
                data.shape == (relation.length,)
                and data.dtype == (np.int64 if relation.integers else np.float64)
                and all(relation.low <= x <= relation.high and abs(x) < math.inf for x in data)
            )
        case ReplaceOne():
            has_valid_size = len(data) == relation.size
        case AddRemove():
            has_valid_size = relation.min_size <= len(data) <= (relation.max_size or math.inf)
    return has_valid_size and all(
        contains_value(relation.records, record) for record, _ in itertools.groupby(data)
    )


def count_steps(relation, first, second, rounding):
    """Return the exact distance, ignoring a relative excess of up to `rounding`."""
    if isinstance(relation, Local):
        return int(repr(first) != repr(second))
    if isinstance(relation, L1 | LInf):
        pairs = zip(first.tolist(), second.tolist(), strict=True)
        differences = [abs(Fraction(a) - Fraction(b)) for a, b in pairs]
        norm = sum(differences) if isinstance(relation, L1) else max(differences)
        if relation.integers:
            return math.ceil(norm / math.floor(relation.sensitivity))
        return math.ceil(norm * (1 - Fraction(rounding)) / Fraction(relation.sensitivity))
    if isinstance(relation, ReplaceOne):
        return sum((a,) != (b,) for a, b in zip(first, second, strict=True))
    shorter, longer = sorted((first, second), key=len)
    rest = iter(longer)
    is_subsequence = all(record in rest for record in shorter)
    return -((len(shorter) - len(longer)) // relation.per_person) if is_subsequence else math.inf


def generate_all_pairs(relation, seed):
    rng, generator = Random(seed), create_generator(relation)
    candidates = [p for p in itertools.islice(generator.generate_pairs([3, 1, 8], rng), 150) if p]
    for pair in rng.sample(candidates, min(len(candidates), 6)):
        for _ in range(5):
            shorter = [*generator.shorten_pair(pair, rng.randint(1, pair.distance))]
            variants = [p for p in (*shorter, *generator.simplify_pair(pair)) if p]
            yield from (pair, *variants)
            parent = rng.choice([pair, pair.flipped(), *variants[:1]])
            pair = generator.mutate_pair(parent, rng) or parent
    for secrets, copies in itertools.product(relation.secrets(40), (1, 3, 50)):
        yield from filter(
            None, relation.planted(secrets.at(rng.randrange(secrets.count))[0], copies)
        )


def check_pair(relation, pair, rounding=2.0**-50):
    first, second = (relation.maker(dataset)() for dataset in pair.sides)
    assert is_in_domain(relation, first) and is_in_domain(relation, second)
    measured = count_steps(relation, first, second, rounding)
    assert measured <= pair.distance
    if isinstance(relation, L1 | LInf):
        assert measured >= max(pair.distance - 1, 1)
    elif getattr(relation, "around", None) is None:
        # Around a dataset, a row may be replaced by its equal.
        assert measured == pair.distance
    return first, second, measured


def check_chain(relation, pair):
    if pair.distance > 30:
        return
    inner = [relation.maker(dataset)() for dataset in relation.between(pair)]
    assert all(is_in_domain(relation, data) for data in inner)
    if isinstance(relation, L1 | LInf) and not relation.integers:
        return  # Floats may have no points at exactly equal steps.
    assert len(inner) == pair.distance - 1
    first, second = (relation.maker(dataset)() for dataset in pair.sides)
    chains = [first, *inner, second], [second, *inner, first]
    assert any(
        all(count_steps(relation, *step, 0) <= 1 for step in itertools.pairwise(c)) for c in chains
    )


@property_settings
@given(draw_record_relation() | draw_vector_relation() | st.builds(Local, domains), seeds)
def test_pairs_are_inside_the_domain_and_as_far_apart_as_stated(relation, seed):
    for pair in itertools.islice(generate_all_pairs(relation, seed), 300):
        check_pair(relation, pair)
        check_chain(relation, pair)


@property_settings
@given(draw_record_relation() | draw_vector_relation() | st.builds(Local, domains), seeds)
def test_pair_round_trips_through_show_and_restore(relation, seed):
    for pair in itertools.islice(generate_all_pairs(relation, seed), 0, 60, 5):
        *inputs, measured = check_pair(relation, pair)
        if measured:
            *restored, _ = check_pair(relation, relation.restore(*map(relation.show, pair.sides)))
            np.testing.assert_equal(restored, inputs)


def test_control_oracles_detect_invalid_pairs():
    relation = AddRemove(Integers(0, 1), max_size=3, per_person=2)
    assert count_steps(relation, [0], [1, 0, 1, 1], 0) == 2
    assert count_steps(relation, [0, 1], [1, 1, 0], 0) == math.inf
    assert not is_in_domain(relation, [2]) and not is_in_domain(relation, [0] * 4)
    assert count_steps(L1(1, -1, 1), np.array([-1e-17]), np.array([1.0]), 0) == 2


@property_settings
@given(draw_record_relation() | st.builds(Local, domains), seeds, st.integers(1, 5))
def test_the_neighbour_is_the_same_for_every_secret(relation, seed, copies):
    rng = Random(seed)
    for secrets in relation.secrets(40):
        records = [secrets.at(rng.randrange(secrets.count))[0] for _ in range(4)]
        for pairs in zip(*(relation.planted(record, copies) for record in records), strict=True):
            assert len({(pair.neighbor, pair.distance) for pair in pairs if pair}) <= 1


@property_settings
@given(domains, seeds)
@example(Floats(5e-324, 1e300), 0)
def test_secrets_are_distinct_and_inside_the_domain(domain, seed):
    for secrets in domain.secrets(40):
        last, start = secrets.count - 1, Random(seed).randrange(secrets.count)
        indices = {
            min(max(index + step, 0), last) for index in (0, start, last) for step in (-1, 0, 1)
        }
        records, values = zip(*map(secrets.at, indices), strict=True)
        assert len(set(values)) == len(indices)
        assert all(contains_value(domain, domain.plain(record)) for record in records)


def test_float_distances_are_exact():
    for relation in (L1(1, -10, 10), LInf(3, -3.3, 10), L1(3, 0, 10, sensitivity=0.1)):
        for seed in range(5):
            for pair in generate_all_pairs(relation, seed):
                check_pair(relation, pair, rounding=0)


@pytest.mark.parametrize("limits", [(0.2, 0.8), (2.0**60, 2.0**61)])
def test_integer_range_without_usable_integers_is_rejected(limits):
    with pytest.raises(AuditError):
        L1(2, *limits, integers=True)


@pytest.mark.parametrize(
    ("domain", "value"),
    [
        (Categories([*range(1, 70), 0.5, 99]), 0.5),
        (Rows(code=Integers(0, 2**60 - 1), x=Floats(0, 1)), {"code": 2**60 - 1, "x": 1.0}),
    ],
)
def test_an_array_holds_each_record_exactly(domain, value):
    record = domain.admit(value)
    (received,) = AddRemove(domain, container="numpy").maker(((record, 1),))().tolist()
    assert (tuple(received) if isinstance(domain, Rows) else received) == record
