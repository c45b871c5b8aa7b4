"""Evaluation of the formulas that a spec names: exact answers and the curves of a sweep."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dpaudit.base import checks
from dpaudit.base.signatures import get_signature
from dpaudit.base.text import escape_text, format_value
from dpaudit.errors import UsageError
from dpaudit.execution.reference import MechanismReference
from dpaudit.spec.model import Case, Spec, Sweep
from dpaudit.spec.sweeps import substitute_parameter


def compute_exact_answers(spec: Spec, case: Case) -> dict[str, float]:
    """Return the true values of the claim's parameters that `case` gives, by name."""
    return {
        name: _load_formula(value, spec.directory)(case.params) if isinstance(value, str) else value
        for name, value in case.exact.items()
    }


def compute_curves(sweep: Sweep, directory: Path) -> dict[str, list[float]]:
    """Return each curve's value at each point of `sweep.grid`, by label."""
    params = sweep.params | {sweep.parameter: f"${sweep.parameter}"}
    points = [substitute_parameter(params, sweep.parameter, value) for value in sweep.grid]
    return {
        label: list(map(_load_formula(target, directory), points))
        for label, target in sweep.curves.items()
    }


def _load_formula(target: str, directory: Path) -> Callable[[dict[str, Any]], float]:
    """Load the function `target`. The wrapper passes it only the params in its signature."""
    with contextlib.redirect_stdout(sys.stderr):
        function = MechanismReference(target, {}, directory).load_function()

    def evaluate_formula(params: dict[str, Any]) -> float:
        try:
            names = get_signature(function).parameters
            with contextlib.redirect_stdout(sys.stderr):
                value = function(**{name: params[name] for name in names if name in params})
        except Exception as error:
            cause = escape_text(f"{type(error).__name__}: {error}")
            raise UsageError(
                f"{format_value(target)} failed on {format_value(params)}. {cause}"
            ) from None
        return checks.check_float(
            f"The value of {format_value(target)}", value, allow_infinite=True
        )

    return evaluate_formula
