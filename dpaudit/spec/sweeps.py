"""Parsing of `[sweep]`: one parameter, whose values replace `"$name"` in the other tables."""

from typing import Any

import numpy as np

from dpaudit.base import checks
from dpaudit.errors import UsageError
from dpaudit.spec.model import Sweep
from dpaudit.spec.validation import check_list, check_string, check_table

_GRID_POINT_COUNT = 200


def parse_sweep(data: Any, tables: dict[str, Any]) -> Sweep:
    """Validate the sweep in `data`. Its parameter must occur in one of the spec's `tables`."""
    data = check_table("sweep", data, ("parameter", "values", "curves", "curves_label"))
    if "parameter" not in data:
        raise UsageError('[sweep] needs `parameter`, such as parameter = "k".')
    parameter = check_string("sweep.parameter", data["parameter"])
    values = check_list("sweep.values", data.get("values"), "values = [1, 10, 100]")
    for value in values:
        checks.check_float("Each of sweep.values", value, above=-1e300, below=1e300)
    if substitute_parameter(tables, parameter, 0) == substitute_parameter(tables, parameter, 1):
        raise UsageError(
            f"Nothing uses sweep.parameter={parameter!r}. Write {'$' + parameter!r} for its value "
            "in params, neighbors or a claim."
        )
    curves = check_table("sweep.curves", data.get("curves", {}))
    return Sweep(
        parameter=parameter,
        values=values,
        curves={label: check_string("sweep.curves", target) for label, target in curves.items()},
        curves_label=check_string("sweep.curves_label", data.get("curves_label", "")),
        grid=_build_grid(values),
        params=check_table("params", tables.get("params", {})),
    )


def substitute_parameter(data: Any, parameter: str, value: float) -> Any:
    if isinstance(data, dict):
        return {key: substitute_parameter(item, parameter, value) for key, item in data.items()}
    if isinstance(data, list):
        return [substitute_parameter(item, parameter, value) for item in data]
    return value if data == f"${parameter}" else data


def _build_grid(values: list[float]) -> list[float]:
    """Return points that span `values`. Integer values give integers, so a crossover is exact."""
    low, high = min(values), max(values)
    are_integers = all(isinstance(value, int) for value in values)
    if are_integers and high - low <= 5 * _GRID_POINT_COUNT:
        return list(range(int(low), int(high) + 1))
    span = float(low), float(high), _GRID_POINT_COUNT
    interior = (np.geomspace(*span) if low > 0 else np.linspace(*span))[1:-1].tolist()
    return sorted({*values, *(round(point) if are_integers else point for point in interior)})
