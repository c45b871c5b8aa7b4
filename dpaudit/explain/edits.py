"""Seals a witness's edits to an `around` dataset, unless they cannot reveal a record.

The search selects edits by their effect on the real rows. An inserted record may therefore equal a
real one, a run of copies may end at a threshold that a real value sets, and the id of an added
person is one that the dataset lacks.
"""

import json
import zlib
from typing import Any

import msgspec

from dpaudit.events import Sealed
from dpaudit.neighbors import Relation
from dpaudit.neighbors.record_relation import RecordRelation
from dpaudit.result import Witness
from dpaudit.serialization.result_codec import pack, unpack


def seal_edits(witness: Witness, relation: Relation, key: bytes) -> Witness:
    """Return `witness` with each edited side encrypted under `key`, unless it may be shown.

    An edit is shown if the other side is the unchanged dataset, and it only removes consecutive
    records or only inserts copies of one of the domain's first two notable records.
    """
    sides = witness.dataset, witness.neighbor
    edits = [edit for side in sides for edit in side["edits"]]
    outline = "your dataset with sealed edits"
    # With `person`, the indices and the number of rows describe one real person.
    has_person = getattr(relation, "person", None) is not None
    if isinstance(relation, RecordRelation) and len(edits) == 1 and not has_person:
        (edit,) = edits
        fixed_records = [relation.records.plain(r) for r in relation.records.notable()[:2]]
        is_fixed = any(all(new == r for new in edit["insert"]) for r in fixed_records)
        # A replacement has an effect only if the real record differs from the inserted one.
        if is_fixed and not (edit["remove"] and edit["insert"]):
            return witness
        outline = f"your dataset with a sealed edit at index {edit['at']:,}"
    dataset, neighbor = (_seal_side(side, outline, key) for side in sides)
    return msgspec.structs.replace(witness, dataset=dataset, neighbor=neighbor)


def unseal_edits(side: Any, relation: Relation) -> Any:
    """Decrypt the edits of a witness from an audit around a dataset.

    Args:
        side: The witness's `dataset` or `neighbor`.
        relation: The audit's relation, with the same dataset as its `around`.

    Returns:
        A copy of `side` with its edits in plain text, or `side` itself if it is not sealed.

    Raises:
        UsageError: `relation` does not hold the dataset that the edits were sealed with.
    """
    if not (isinstance(side, dict) and "sealed" in side):
        return side
    padded = msgspec.convert(side["sealed"], Sealed).decrypt(relation.sealing_key or b"")
    text = zlib.decompressobj().decompress(padded)  # Ignores the padding.
    return {"around": side["around"], "edits": unpack(json.loads(text))}


def _seal_side(side: dict[str, Any], outline: str, key: bytes) -> dict[str, Any]:
    if not side["edits"]:
        return side
    # Without compression, the padded length would give the number of inserted copies.
    compressed = zlib.compress(json.dumps(pack(side["edits"])).encode())
    sealed = msgspec.structs.asdict(Sealed.encrypt(outline, compressed, key))
    return {"around": side["around"], "edits": [], "sealed": sealed}
