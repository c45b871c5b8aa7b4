"""Parsing of a claim from flags or a spec. The set of parameter names selects the kind."""

import inspect
from collections.abc import Mapping
from typing import Any

from dpaudit.base import checks
from dpaudit.claims import Claim
from dpaudit.errors import UsageError

_PARAMETERS_BY_KIND = {
    kind: list(inspect.signature(cls).parameters) for kind, cls in Claim.list_kinds().items()
}
CLAIM_KEYS = ("kind", *dict.fromkeys(key for keys in _PARAMETERS_BY_KIND.values() for key in keys))


def parse_claim(data: Mapping[str, Any], *, prefix: str = "") -> Claim:
    """Build the claim in `data`. Errors put `prefix`, such as `--`, before each name."""
    if "kind" in data:
        return Claim.from_data(data)
    for name in data:
        checks.check_choice("claim key", name, CLAIM_KEYS)
    for kind, names in _PARAMETERS_BY_KIND.items():
        if set(names) == set(data):
            return Claim.from_data({"kind": kind, **data})
    actual, *valid_forms = (
        " with ".join(prefix + name for name in names)
        for names in (data, *_PARAMETERS_BY_KIND.values())
    )
    problem = f"{actual} is not a claim" if data else "No claim is stated"
    raise UsageError(f"{problem}. Give one of: {'; '.join(valid_forms)}.")
