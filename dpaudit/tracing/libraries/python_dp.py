"""python-dp, which PipelineDP draws its noise from."""

from collections.abc import Iterator
from typing import Any

from pydp.algorithms._algorithm import MetaAlgorithm
from pydp.algorithms.numerical_mechanisms import LaplaceMechanism, NumericalMechanism

from dpaudit.tracing import laws
from dpaudit.tracing.declared import added
from dpaudit.tracing.libraries import Patch, not_understood
from dpaudit.tracing.recorder import Recorder


def patches() -> Iterator[Patch]:
    yield NumericalMechanism, "add_noise", _add_noise
    yield NumericalMechanism, "noised_value_above_threshold", not_understood
    # These aggregate in C++, where the input of the noise cannot be seen.
    yield MetaAlgorithm, "quick_result", not_understood
    yield MetaAlgorithm, "result", not_understood


def _add_noise(recorder: Recorder, method: Any, self: Any, result: Any) -> Any:
    noisy = recorder.unheard(method, self, result)
    # For an integer it rounds the same noise, which can only lower the loss.
    if isinstance(self, LaplaceMechanism):
        return added(recorder, noisy, laws.LAPLACE, result, self.diversity)
    return added(recorder, noisy, laws.GAUSSIAN, result, self.std)
