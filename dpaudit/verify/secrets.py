"""Draws a secret record uniformly, and plants it in one dataset of a pair."""

import hashlib
from typing import NamedTuple

from msgspec.structs import replace

from dpaudit.events import HoldsSecret
from dpaudit.neighbors import Pair, Relation

MAX_SECRET_BITS = 130 * 2**9
_MAX_COPIES = 10**4


class PlantedSecret(NamedTuple):
    pair: Pair
    event: HoldsSecret
    secret_count: int


def plant_secret(
    relation: Relation, template: HoldsSecret, seed: int, stream: str
) -> PlantedSecret | None:
    """Replace the secret of `template` by a new one. Return None if `relation` cannot hold it."""
    is_in_range = 0 < template.bits <= MAX_SECRET_BITS and 0 < template.copies <= _MAX_COPIES
    if not is_in_range or template.most < 1:
        return None
    secrets = relation.secrets(template.bits)[template.variant]
    # A separate hash keeps the secret independent of the streams that the mechanism receives.
    entropy = hashlib.shake_256(f"secret/{seed}/{stream}".encode())
    index = int.from_bytes(entropy.digest(secrets.count.bit_length() // 8 + 32)) % secrets.count
    record, secret = secrets.at(index)
    pair = relation.planted(record, template.copies)[template.way]
    event = replace(template, secret=secret)
    return None if pair is None else PlantedSecret(pair, event, secrets.count)
