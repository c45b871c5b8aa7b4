"""Record domains: the values that one record of a dataset may take."""

from dpaudit.records.categories import Categories
from dpaudit.records.dates import Dates
from dpaudit.records.domain import Records, Secrets
from dpaudit.records.nullable import Nullable
from dpaudit.records.numbers import Floats, Integers
from dpaudit.records.rows import Rows
from dpaudit.records.strings import Strings

__all__ = [
    "Categories",
    "Dates",
    "Floats",
    "Integers",
    "Nullable",
    "Records",
    "Rows",
    "Secrets",
    "Strings",
]
