"""Tests which generator a user's relation gets."""

from random import Random

import pytest

from dpaudit import L1, AddRemove, Integers, LInf, Local, Pairs, ReplaceOne, Rows
from dpaudit.neighbors import Pair, Relation
from dpaudit.search.generators import create_builtin_generator, create_generator

BITS = Integers(0, 1)


def generate_pairs(generator):
    return [pair for pair in generator.generate_pairs([1], Random(0)) if pair]


@pytest.mark.parametrize(
    "relation",
    [
        AddRemove(BITS),
        AddRemove(Rows(uid=BITS), person="uid"),
        ReplaceOne(BITS, size=2),
        L1(2, 0, 3),
        LInf(2, 0, 3),
        Local(BITS),
        Pairs([(0, 1)]),
    ],
    ids=repr,
)
def test_subclass_of_builtin_relation_gets_builtin_generator(relation):
    subclass = type("Subclass", (type(relation),), {})
    pairs = generate_pairs(create_generator(subclass(**relation.arguments())))
    assert pairs and pairs == generate_pairs(create_generator(relation))


def test_method_that_subclass_overrides_replaces_only_that_generator_method():
    class SmallTables(AddRemove):
        def candidates(self, distances, rng):
            pairs = generate_pairs(create_builtin_generator(self))
            return [pair for pair in pairs if self.record_count(pair.dataset) == 1]

    generator = create_generator(SmallTables(BITS))
    pairs = generate_pairs(generator)
    assert {pair.dataset for pair in pairs} == {((0, 1),), ((1, 1),)}
    assert generator.extend_pair(pairs[0], 3).distance == 3


def test_custom_relation_supplies_its_own_pairs():
    class Counter(Relation):
        def candidates(self, distances, rng):
            return [Pair(1, 0, 1)]

        def mutate(self, pair, rng):
            return pair.flipped()

        maker = show = restore = None

    generator = create_generator(Counter())
    assert generate_pairs(generator) == [Pair(1, 0, 1)]
    assert generator.mutate_pair(Pair(1, 0, 1), Random(0)) == Pair(0, 1, 1)


def test_candidates_of_builtin_relation_names_its_replacement():
    with pytest.raises(NotImplementedError, match="create_builtin_generator"):
        AddRemove(BITS).candidates([1], Random(0))
