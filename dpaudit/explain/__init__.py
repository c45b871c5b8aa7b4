"""Adds a cause and a profile to a witness, and seals what may quote an `around` dataset."""

from collections.abc import Sequence

from msgspec.structs import replace

from dpaudit.events import Graded, Threshold
from dpaudit.explain.causes import find_cause
from dpaudit.explain.edits import seal_edits
from dpaudit.explain.profiles import build_profile
from dpaudit.explain.sealing import seal_event
from dpaudit.neighbors import Relation
from dpaudit.outputs import Table
from dpaudit.result import Witness


def explain_witness(witness: Witness, tables: Sequence[Table], relation: Relation) -> Witness:
    """Annotate `witness`. `tables` are the search's runs on its two datasets, or are empty."""
    event = witness.event
    threshold = event.plain if isinstance(event, Graded) else event
    key = relation.sealing_key
    if witness.violated:
        witness = replace(witness, cause=find_cause(witness, threshold, tables, key is not None))
    if key is not None:
        witness = seal_edits(witness, relation, key)
    if not isinstance(threshold, Threshold):
        return witness
    if key is not None:
        return replace(witness, event=seal_event(event, threshold, key))
    return replace(witness, profile=build_profile(threshold, tables) if tables else None)
