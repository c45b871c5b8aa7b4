"""Parquet format, read with the optional package pyarrow."""

from collections.abc import Mapping

from dpaudit.base.arrays import Array
from dpaudit.errors import UsageError
from dpaudit.tables.columns import Column
from dpaudit.tables.files import check_byte_count, check_row_count
from dpaudit.tables.formats import typed_columns


def is_parquet(content: bytes) -> bool:
    # A CSV title may start with "PAR1" too, but CSV has no NUL.
    return content.startswith(b"PAR1") and b"\0" in content


def read_parquet(content: bytes, columns: Mapping[str, Column], max_rows: int) -> dict[str, Array]:
    try:
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise UsageError("Reading Parquet needs a package: pip install pyarrow") from None
    with typed_columns.replace_library_errors("The Parquet file is damaged or truncated."):
        file = ParquetFile(pa.BufferReader(content))
        schema, metadata = file.schema_arrow, file.metadata
        # pandas saves an unnamed index as a column.
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        fields = typed_columns.select_fields(names, columns)
        for name, field in fields.items():
            if pa.types.is_nested(schema.field(field).type):
                raise typed_columns.make_cell_type_error(name)
        check_row_count(metadata.num_rows, max_rows)
        requested = list(dict.fromkeys(fields.values()))
        indices = [index for index, leaf in enumerate(file.schema) if leaf.path in requested]
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = (row_group.column(index) for row_group in row_groups for index in indices)
        check_byte_count(sum(chunk.total_uncompressed_size for chunk in chunks))
        # Dictionary encoding stores a long string that many rows repeat only once.
        table = ParquetFile(pa.BufferReader(content), read_dictionary=requested).read(requested)
        check_byte_count(table.nbytes)
        series = {name: table[fields[name]].to_pandas(integer_object_nulls=True) for name in fields}
    return typed_columns.parse_table(series, columns)
