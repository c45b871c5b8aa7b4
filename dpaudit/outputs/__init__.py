"""Converts outputs of any type to columns of numbers, so that all later steps are vectorised."""

from dpaudit.outputs.batch import Batch
from dpaudit.outputs.column import Column
from dpaudit.outputs.table import Table

__all__ = ["Batch", "Column", "Table"]
