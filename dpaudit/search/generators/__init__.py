"""Pair generators: the datasets that the search tries for each relation."""

from typing import Any

from dpaudit.neighbors import L1, AddRemove, LInf, Local, Pairs, Relation, ReplaceOne
from dpaudit.neighbors.relation import BuiltinRelation
from dpaudit.search.generators.add_remove import AddRemoveGenerator
from dpaudit.search.generators.generator import PairGenerator
from dpaudit.search.generators.local import LocalGenerator
from dpaudit.search.generators.pairs import ListedPairGenerator
from dpaudit.search.generators.people import PersonGenerator
from dpaudit.search.generators.replace_one import ReplaceOneGenerator
from dpaudit.search.generators.vectors import VectorGenerator

__all__ = ["PairGenerator", "create_builtin_generator", "create_generator"]

# Maps each method of `Relation` that a built-in generator replaces to the generator's method.
_GENERATOR_METHODS = {
    "candidates": "generate_pairs",
    "mutate": "mutate_pair",
    "changes": "list_changes",
    "changed": "apply_changes",
    "crowded": "add_background_records",
    "outlier": "make_outlier_pair",
    "farther": "extend_pair",
    "simpler": "simplify_pair",
}


def create_generator(relation: Relation) -> PairGenerator:
    """Return the generator for `relation`.

    A subclass of a built-in relation gets the built-in generator, except for the methods that the
    subclass overrides.
    """
    generator = create_builtin_generator(relation)
    if generator is None:
        return PairGenerator(relation)
    for relation_method, generator_method in _GENERATOR_METHODS.items():
        if getattr(type(relation), relation_method) is not getattr(
            BuiltinRelation, relation_method
        ):
            setattr(generator, generator_method, getattr(relation, relation_method))
    return generator


def create_builtin_generator(relation: Relation) -> PairGenerator[Any] | None:
    """Return the generator of the built-in class of `relation`, or None if it has no such class."""
    match relation:
        case AddRemove() if relation.person_tables:
            return PersonGenerator(relation, relation.person_tables)
        case AddRemove():
            return AddRemoveGenerator(relation)
        case ReplaceOne():
            return ReplaceOneGenerator(relation)
        case L1():
            return VectorGenerator(relation, sparse_cost=0, dense_cost=1)
        case LInf():
            return VectorGenerator(relation, sparse_cost=2, dense_cost=0)
        case Local():
            return LocalGenerator(relation)
        case Pairs():
            return ListedPairGenerator(relation)
    return None
