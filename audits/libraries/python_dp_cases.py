"""A call into python-dp."""

from pydp.algorithms.laplacian import BoundedSum


def release_bounded_sum(data: list[float]) -> float:
    """Satisfy ε = 1. A BoundedSum returns only one result, so each call builds a new one."""
    return BoundedSum(epsilon=1, lower_bound=0, upper_bound=1, dtype="float").quick_result(data)
