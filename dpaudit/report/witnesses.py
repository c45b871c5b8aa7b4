"""Selection of the witnesses that a report shows, and plain-text sentences about them."""

import math
from typing import Any

from dpaudit.claims import SYMBOLS
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.options import VALUES
from dpaudit.report.formatting import format_inequality, format_rate, sanitize_text
from dpaudit.result import Result, Witness


def select_witnesses(result: Result, include_delta: bool = True) -> list[tuple[str, Witness]]:
    """Return labelled witnesses: the smallest, then any other that a reported bound rests on."""
    strongest, smallest = result.witness, result.smallest_witness
    if strongest is None:
        return []
    selected = [("Witness", smallest) if smallest else ("Closest", strongest)]
    # Secrets of different lengths are reported together, in one table.
    is_in_table = len(list_secret_witnesses(result)) > 1 and strongest.method == "secret"
    if smallest and smallest is not strongest and not (is_in_table and smallest.method == "secret"):
        selected.append(("Strongest", strongest))
    if include_delta and result.claim.claimed.get("delta"):
        best = max(result.witnesses, key=lambda witness: witness.bound("delta"))
        if all(best.bound("delta") > witness.bound("delta") for _, witness in selected):
            selected.append(("Best for δ", best))
    return selected


def list_secret_witnesses(result: Result) -> list[Witness]:
    """Return the strongest witness for each secret length, ascending, if pure DP is refuted."""
    if not (result.violated and isinstance(result.claim, EpsilonDelta)) or result.claim.delta:
        return []
    # `result.witnesses` lists the strongest first, so in reverse they overwrite the weaker ones.
    secrets = (witness for witness in reversed(result.witnesses) if witness.method == "secret")
    by_length = {w.secret_bits: w for w in secrets if w.secret_bits is not None}
    return [by_length[bits] for bits in sorted(by_length)]


def list_leaking_channels(result: Result) -> list[str]:
    channels = (w.channel for w in result.witnesses if w.violated and w.channel != VALUES)
    return list(dict.fromkeys(channels))


def list_causes(result: Result) -> list[str]:
    violations = (witness for _, witness in select_witnesses(result) if witness.violated)
    return list(dict.fromkeys(sanitize_text(w.cause) for w in violations if w.cause))


def list_sides(witness: Witness) -> list[tuple[Any, int, int]]:
    """Return each dataset with its hit and run counts. The event is likelier on the first."""
    return [
        (witness.dataset, witness.hits, witness.runs),
        (witness.neighbor, witness.neighbor_hits, witness.neighbor_runs),
    ]


def format_witness_bounds(result: Result, witness: Witness) -> str:
    """Return the witness's headline bound, and its bound on δ if the claim allows a δ."""
    claimed = result.claim.claimed
    names = [n for n in claimed if n == result.claim.headline or (claimed[n] and witness.bound(n))]
    return ", ".join(format_inequality(result, name, witness.bound(name)) for name in names)


def describe_distance(result: Result, witness: Witness) -> str:
    if witness.distance == 1:
        return ""
    return (
        f"The datasets are {witness.distance} neighbouring steps apart. The claim limits what each "
        f"step can change, so the bound is still on the one-step {SYMBOLS[result.claim.headline]}."
    )


def describe_method(witness: Witness) -> str:
    """Explain a bound that does not follow directly from the two rates."""
    if witness.method == "secret" and witness.log_chance is not None:
        bits = math.floor(-witness.log_chance / math.log(2))
        return f"Without the secret record, the chance of guessing it is at most 2^−{bits}."
    return {
        "graded": "The bound comes from a weighted form of this event; the counts describe it.",
        "bets": "The bound comes from a sequential test; the counts describe its runs.",
    }.get(witness.method, "")


def describe_guesses(witness: Witness) -> str:
    accuracy = format_rate(witness.hits, witness.runs)
    return f"{witness.hits:,} of {witness.runs:,} guesses were right ({accuracy})."


def describe_secret_growth(result: Result) -> str:
    """Explain why no finite ε holds, if the longest secret gives the largest bound."""
    bounds = [witness.bound("epsilon") for witness in list_secret_witnesses(result)]
    if len(bounds) < 2 or not 0 < max(bounds[:-1]) < bounds[-1]:
        return ""
    return (
        "Each extra bit halves the chance that a dataset without the secret could produce it, yet "
        "the mechanism goes on releasing it. So the bound grows with the secret's length, and "
        "where records can be of any length no finite ε can hold. The claim needs a positive δ."
    )
