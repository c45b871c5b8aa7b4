"""Neighbour relations: validation, distance, and the input that the mechanism receives.

The verifier trusts this package. The pairs that the search tries come from `search.generators`.
"""

from dpaudit.neighbors.add_remove import AddRemove
from dpaudit.neighbors.local import Local
from dpaudit.neighbors.pairs import Pairs
from dpaudit.neighbors.relation import Dataset, Pair, Relation
from dpaudit.neighbors.replace_one import ReplaceOne
from dpaudit.neighbors.vectors import L1, LInf

__all__ = ["L1", "AddRemove", "Dataset", "LInf", "Local", "Pair", "Pairs", "Relation", "ReplaceOne"]
