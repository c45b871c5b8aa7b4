"""The interface through which the verifier counts an event."""

from collections.abc import Iterable

import msgspec

from dpaudit.base.arrays import Array
from dpaudit.outputs import Batch, Column, Table


class Event(msgspec.Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    """`str()` returns a condition that a person can check against one output."""

    def list_columns(self) -> Iterable[Column]:
        return ()

    def count_batch(self, batch: Batch, table: Table) -> Array:
        """Return the number of hits, followed by the count of each level if the event is graded."""
        raise TypeError(f"A {type(self).__name__} event cannot be counted on outputs.")
