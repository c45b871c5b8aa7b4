"""Checks `AddRemove(person=...)` against an independent brute-force distance."""

import functools
import itertools
import math
import pickle
from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpaudit import AddRemove, AuditError, Categories, Floats, Integers, Nullable, Rows, Strings
from dpaudit.neighbors.edit_scripts import AroundRows
from dpaudit.search.generators import create_generator

property_settings = functools.partial(settings, deadline=None, derandomize=True, database=None)
TINY = Rows(x=Integers(0, 1), uid=Integers(0, 2))


def remove_people(table, people):
    return tuple(row for row in table if row["uid"] not in people)


def is_in_domain(relation, table):
    max_row_count = max(Counter(row["uid"] for row in table).values(), default=0)
    for row in table:
        relation.records.admit(row)
    has_valid_size = relation.min_size <= len(table) <= (relation.max_size or math.inf)
    return has_valid_size and max_row_count <= (relation.per_person or math.inf)


def is_step(first, second):
    shorter, longer = sorted((first, second), key=len)
    people = {row["uid"] for row in longer} - {row["uid"] for row in shorter}
    return len(people) == 1 and remove_people(longer, people) == tuple(shorter)


def check_chain(relation, pair):
    chain = [relation.maker(d)() for d in (pair.dataset, *relation.between(pair), pair.neighbor)]
    assert len(chain) == pair.distance + 1
    assert all(is_in_domain(relation, table) for table in chain)
    assert all(itertools.starmap(is_step, itertools.pairwise(chain)))


@functools.cache
def build_graph(relation):
    """Return the adjacency lists of all tables in the domain."""
    rows = list(itertools.product(range(2), range(3)))
    tables = (t for size in range(5) for t in itertools.product(rows, repeat=size))
    edges = {t: [] for t in tables if is_in_domain(relation, list(map(TINY.plain, t)))}
    for table, person in itertools.product(list(edges), range(3)):
        rest = tuple(row for row in table if row[1] != person)
        if rest != table and rest in edges:
            edges[table].append(rest)
            edges[rest].append(table)
    return edges


def find_distance(edges, first, second):
    seen = frontier = {first} & edges.keys()
    distance = 0
    while frontier and second not in frontier:
        frontier = {other for table in frontier for other in edges[table]} - seen
        seen, distance = seen | frontier, distance + 1
    return distance if frontier else math.inf


# The id 3 is outside the domain.
tiny_rows = st.tuples(st.integers(0, 1), st.sampled_from([0, 1, 2] * 8 + [3]))


@st.composite
def draw_tiny_pair(draw):
    first = draw(st.lists(tiny_rows, max_size=5))
    second = [row for row in first if draw(st.integers(0, 4))]
    for row in draw(st.lists(tiny_rows, max_size=2)):
        second.insert(draw(st.integers(0, len(second))), row)
    return tuple(first), tuple(draw(st.just(second) | st.permutations(second)))


@property_settings(max_examples=600)
@given(draw_tiny_pair(), st.integers(0, 2), st.sampled_from([3, 4]), st.sampled_from([None, 1, 2]))
def test_the_distance_is_that_of_the_shortest_chain(tables, min_size, max_size, per_person):
    relation = AddRemove(
        TINY, person="uid", min_size=min_size, max_size=max_size, per_person=per_person
    )
    distance = find_distance(build_graph(relation), *tables)
    try:
        pair = relation.measure(*(tuple((row, 1) for row in table) for table in tables))
    except AuditError:
        # Only min_size can force a longer chain, such as through a person that neither table has.
        unconstrained = AddRemove(TINY, person="uid", max_size=4, per_person=per_person)
        assert distance in (0, math.inf) or distance > find_distance(
            build_graph(unconstrained), *tables
        )
        return
    assert pair.distance == distance
    assert [relation.show(side) for side in pair.sides] == [[*map(TINY.plain, t)] for t in tables]
    check_chain(relation, pair)
    check_chain(relation, pair.flipped())


@property_settings(max_examples=300)
@given(st.data(), st.sampled_from([None, 2]))
def test_around_a_dataset_the_distance_is_never_too_small(data, per_person):
    real_rows = [(0, 0), (1, 1), (1, 0)]
    domain = {"person": "uid", "max_size": 4, "per_person": per_person}
    relation = AddRemove(TINY, around=list(map(TINY.plain, real_rows)), **domain)
    sides = []
    for _ in range(2):
        side = [AroundRows(index) for index in range(3) if data.draw(st.integers(0, 3))]
        for row in data.draw(
            st.lists(tiny_rows | st.builds(AroundRows, st.integers(0, 3)), max_size=2)
        ):
            side.insert(data.draw(st.integers(0, len(side))), row)
        sides.append(side)
    try:
        pair = relation.measure(*(tuple((row, 1) for row in side) for side in sides))
    except AuditError:
        return
    tables = (
        tuple(real_rows[r.start] if isinstance(r, AroundRows) else r for r in side)
        for side in sides
    )
    assert pair.distance >= find_distance(build_graph(AddRemove(TINY, **domain)), *tables)
    check_chain(relation, pair)


@pytest.mark.parametrize(
    ("first", "second", "distance"),
    [
        ("a1 b1 a2", "b1", 1),
        ("a1 b1 a2", "a1 b1", 2),
        ("a1 b1", "a2 b1", 2),
        ("a1 a2", "a2 a1", 2),
        ("a1 b1 a1", "a1 a1 b1", 2),
        ("a1 b1 c1 d1 e1", "b1 c1 d1 e1 a1", 2),
        ("a1 b1 c1 d1 e1", "e1 d1 c1 b1 a1", 8),
        ("a1", "b1", 2),
    ],
)
def test_distance_matches_known_value(first, second, distance):
    relation = AddRemove(Rows(uid=Strings(), x=Integers(0, 9)), person="uid")
    tables = ([{"uid": r[0], "x": int(r[1])} for r in side.split()] for side in (first, second))
    assert relation.restore(*tables).distance == distance


def test_reordering_too_large_to_measure_is_rejected():
    table = [{"uid": uid} for uid in range(200)]
    with pytest.raises(AuditError, match="plain chain"):
        AddRemove(Rows(uid=Integers(0, 999)), person="uid").restore(table, table[::-1])


@st.composite
def draw_relation(draw):
    ids = [Integers(-2, 3), Integers(1, 10**9), Strings(1), Floats(0, 1), Nullable(Integers(0, 2))]
    columns = {"uid": draw(st.sampled_from([*ids, Categories(["x", (1, 2), 3])]))}
    if draw(st.integers(0, 5)):
        columns = {"pay": Floats(0, 1, nan=True), **columns, "city": Nullable(Strings())}
    domain, rng = Rows(**columns), Random(draw(st.integers(0, 99)))
    per_person, size = draw(st.none() | st.integers(1, 4)), draw(st.integers(1, 3))
    people = columns["uid"].notable()[:size] * min(per_person or 3, 3)
    real_rows = [domain.plain(domain.draw(rng)) | {"uid": person} for person in people]
    return AddRemove(
        domain,
        person="uid",
        per_person=per_person,
        min_size=draw(st.integers(0, len(real_rows) - 1)),
        max_size=draw(st.none() | st.integers(len(real_rows), len(real_rows) + 30)),
        around=real_rows if draw(st.booleans()) else None,
    )


def generate_all_pairs(relation, rng):
    generator = create_generator(relation)
    candidates = [p for p in itertools.islice(generator.generate_pairs([3, 1], rng), 40) if p]
    for pair in rng.sample(candidates, min(len(candidates), 2)):
        for _ in range(3):
            changes = generator.list_changes(rng.randint(1, 9), rng)
            variants = [
                *generator.shorten_pair(pair, rng.randint(1, pair.distance)),
                *generator.simplify_pair(relation.measure(*pair.sides)),
                generator.extend_pair(pair, pair.distance + 2),
                generator.apply_changes(pair, changes, rng.randint(1, 2)),
                generator.add_background_records(pair, changes),
            ]
            variants = [pair, *rng.sample(variants, 4)]
            yield from filter(None, variants)
            parent = rng.choice([p for p in (*variants, pair.flipped()) if p])
            pair = generator.mutate_pair(parent, rng) or parent


@property_settings(max_examples=40)
@given(draw_relation(), st.integers(0, 999))
def test_proposed_pairs_are_as_far_apart_as_stated(relation, seed):
    for pair in generate_all_pairs(pickle.loads(pickle.dumps(relation)), Random(seed)):
        assert relation.restore(*map(relation.show, pair.sides)).distance == pair.distance
        if relation.record_count(pair.dataset) < 100:
            check_chain(relation, relation.measure(*pair.sides))


@property_settings(max_examples=40)
@given(draw_relation(), st.integers(1, 4))
def test_outlier_pair_adds_one_person_for_each_step(relation, step_count):
    generator = create_generator(relation)
    for pair in filter(None, itertools.islice(generator.generate_pairs([1], Random(0)), 4)):
        if outlier_pair := generator.make_outlier_pair(pair, step_count):
            assert outlier_pair.distance == step_count
            check_chain(relation, relation.measure(*outlier_pair.sides))


@property_settings(max_examples=40)
@given(draw_relation(), st.integers(0, 999), st.integers(1, 4))
def test_neighbor_is_independent_of_the_secret(relation, seed, copies):
    rng = Random(seed)
    for secrets in relation.secrets(40):
        indices = [0, secrets.count - 1, *(rng.randrange(secrets.count) for _ in range(2))]
        pair_lists = (relation.planted(secrets.at(index)[0], copies) for index in indices)
        for pairs in zip(*pair_lists, strict=True):
            assert len({pair and (pair.neighbor, pair.distance) for pair in pairs}) == 1
            assert all(relation.measure(*pair.sides) == pair for pair in pairs if pair)


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        (Floats(0, 1), {}, "records must be Rows"),
        (Rows(uuid=Strings()), {}, "Did you mean 'uuid'"),
        (Rows(uid=Floats(0, 1, nan=True)), {}, "cannot hold NaN"),
        (TINY, {"per_person": 1, "around": [{"x": 0, "uid": 0}] * 2}, "more rows than per_person"),
    ],
)
def test_invalid_person_column_raises_descriptive_error(records, options, message):
    with pytest.raises(AuditError, match=message):
        AddRemove(records, person="uid", **options)


def test_per_person_defaults_to_one_only_without_a_person_column():
    assert AddRemove(TINY) == AddRemove(TINY, per_person=1)
    assert "per_person" not in AddRemove(TINY).to_data()
    assert AddRemove(TINY, person="uid").per_person is None
    assert AddRemove(TINY, person="uid", per_person=1).to_data()["per_person"] == 1
