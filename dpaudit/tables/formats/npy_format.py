"""NumPy's .npy format."""

import io
from collections.abc import Mapping

import numpy as np
import pandas as pd

from dpaudit.base.arrays import Array
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError
from dpaudit.tables.columns import Column
from dpaudit.tables.files import check_row_count
from dpaudit.tables.formats import typed_columns

# pandas needs native byte order, and cannot factorize every float width.
_DTYPE_BY_KIND = {"f": "float64", "M": "datetime64[us]"}


def is_npy(content: bytes) -> bool:
    return content.startswith(b"\x93NUMPY")


def read_npy(content: bytes, columns: Mapping[str, Column], max_rows: int) -> dict[str, Array]:
    """Read a structured array by field name, or the columns of a plain array in order."""
    with typed_columns.replace_library_errors(
        "The .npy file is damaged, or contains Python objects, which are never unpickled. "
        "Save an array of numbers or strings."
    ):
        file = io.BytesIO(content)
        array = np.load(file, allow_pickle=False)
    if file.read(1):
        raise UsageError("The file has data after its first array. Save only one array.")
    if array.dtype.names and array.ndim == 1:
        fields = typed_columns.select_fields(list(array.dtype.names), columns)
        table = {name: array[field] for name, field in fields.items()}
    elif array.shape[1:] == (len(columns),) or array.ndim == len(columns) == 1:
        table = dict(zip(columns, np.atleast_2d(array.T), strict=True))
    else:
        # The shape is omitted, because any axis may be the number of real records.
        raise UsageError(
            f"The array (ndim={array.ndim}) has the wrong shape. It needs a row for each record, "
            f"and the columns {', '.join(map(format_value, columns))} in that order or as named "
            "fields."
        )
    check_row_count(len(array), max_rows)
    for name, cells in table.items():
        if cells.ndim > 1 or cells.dtype.kind not in "biufSUM":
            raise typed_columns.make_cell_type_error(name)
        dtype = _DTYPE_BY_KIND.get(cells.dtype.kind, cells.dtype.type)
        table[name] = pd.Series(cells.astype(dtype))
    return typed_columns.parse_table(table, columns)
