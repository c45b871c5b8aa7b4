"""OpenDP. A chain is run link by link, so that the input of its noise can be seen.

Each measurement carries the name and arguments of its constructor, which OpenDP keeps in order to
serialise it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from opendp.mod import Measurement

from dpaudit.tracing import laws
from dpaudit.tracing.cells import numbers
from dpaudit.tracing.declared import added
from dpaudit.tracing.libraries import Patch
from dpaudit.tracing.recorder import Recorder
from dpaudit.tracing.samplers import log_chances

# For floats, and for integers.
_NOISE = {
    "laplace": (laws.LAPLACE, laws.DISCRETE_LAPLACE),
    "geometric": (laws.LAPLACE, laws.DISCRETE_LAPLACE),
    "gaussian": (laws.GAUSSIAN, laws.DISCRETE_GAUSSIAN),
}
# These only restate the guarantee of the measurement inside.
_CASTS = ("approximate", "fix_delta", "zCDP_to_approxDP", "pureDP_to_zCDP")


def patches() -> Iterator[Patch]:
    yield Measurement, "__call__", _invoke
    yield Measurement, "invoke", _invoke


def _invoke(recorder: Recorder, method: Any, self: Any, arg: Any) -> Any:
    made = getattr(self, "__opendp_dict__", {})
    name, given = made.get("__function__", "").removeprefix("make_"), made.get("__kwargs__", {})
    if name == "chain_mt":
        return given["measurement1"](given["transformation0"](arg))
    if name == "chain_pm":
        return given["postprocess1"](given["measurement0"](arg))
    if name in (*_CASTS, "fixed_approxDP_to_approxDP"):
        return given["measurement"](arg)
    if name in ("composition", "basic_composition"):
        return [part(arg) for part in given["measurements"]]
    if name == "user_measurement":
        return given["function"](arg)
    result = recorder.unheard(method, self, arg)
    is_pure = "MaxDivergence" in str(given.get("output_measure", ""))
    if name == "noise":
        name = "laplace" if is_pure else "gaussian"
    if name in _NOISE and given.get("bounds") is None and (values := numbers(result)) is not None:
        return added(recorder, result, _NOISE[name][values.dtype.kind != "f"], arg, given["scale"])
    if name in ("noisy_max", "report_noisy_max_gumbel") and given["scale"] > 0:
        sign = -1 if given.get("negate") or given.get("optimize") == "min" else 1
        scores = sign * np.asarray(arg, float) / given["scale"]
        return recorder.select(laws.EXPONENTIAL if is_pure else laws.GUMBEL, scores, result)
    if name in ("randomized_response", "randomized_response_bool"):
        options = sorted(given.get("categories", [False, True]))
        lie = (1 - given["prob"]) / (len(options) - 1)
        weights = [given["prob"] if option == arg else lie for option in options]
        return options[recorder.choose("choice", log_chances(weights), options.index(result))[0]]
    recorder.unknown(f"OpenDP's make_{name}" if name else "This OpenDP measurement")
    return result
