"""Type alias for query answers and batches of outputs."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
