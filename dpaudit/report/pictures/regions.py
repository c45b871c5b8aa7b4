"""Selection of the confidence regions that a picture may draw as bounds."""

from dpaudit.bounds.region import Region
from dpaudit.claims import Claim
from dpaudit.result import Witness


def get_valid_region(claim: Claim, witness: Witness) -> Region | None:
    """Return the region of the witness's counts, or None if it exceeds the witness's bounds.

    The witness's bounds can be smaller, as when runs failed and errors are waived. The counts then
    contain a leak that the audit did not accept, so nothing drawn from them is a bound.
    """
    if (region := witness.region()) is None:
        return None
    bounds = region.compute_bounds(claim, witness.distance)
    is_valid = all(bound <= witness.bound(name) * (1 + 1e-6) for name, bound in bounds.items())
    return region if is_valid else None
