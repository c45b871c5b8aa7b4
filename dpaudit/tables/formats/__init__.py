"""Table file formats. To add one, write a module in this directory and list it in `FORMATS`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from dpaudit.base.arrays import Array
from dpaudit.tables.columns import Column
from dpaudit.tables.formats.csv_format import is_csv, read_csv
from dpaudit.tables.formats.npy_format import is_npy, read_npy
from dpaudit.tables.formats.parquet_format import is_parquet, read_parquet


class TableFormat(NamedTuple):
    name: str
    matches_content: Callable[[bytes], bool]
    read_columns: Callable[[bytes, Mapping[str, Column], int], dict[str, Array]]
    """Takes the file's content, the requested columns and the maximum number of rows."""


# The first match is used. CSV has no signature, so it must be last.
FORMATS = (
    TableFormat(".npy", is_npy, read_npy),
    TableFormat(".parquet", is_parquet, read_parquet),
    TableFormat("CSV UTF-8", is_csv, read_csv),
)
