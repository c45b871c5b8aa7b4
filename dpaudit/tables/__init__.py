"""Reading of score files and `around` datasets. `formats/` has one module for each file format."""

from dpaudit.tables.records import read_records
from dpaudit.tables.scores import read_scores

__all__ = ["read_records", "read_scores"]
