"""Reading of a table in any of `FORMATS`. The file's content, not its name, selects the format."""

import os
from collections.abc import Mapping

from dpaudit.base.arrays import Array
from dpaudit.base.text import escape_text
from dpaudit.errors import UsageError
from dpaudit.tables.columns import Column
from dpaudit.tables.files import FilePath, read_content
from dpaudit.tables.formats import FORMATS
from dpaudit.tables.formats.unsupported import detect_unsupported_format


def read_table(path: FilePath, columns: Mapping[str, Column], max_rows: int) -> dict[str, Array]:
    """Return the values of `columns`. An error names `path`, and references none of its cells."""
    try:
        return _parse_content(read_content(path), columns, max_rows)
    except OSError as error:
        problem = f"{error.strerror}."
    except UnicodeDecodeError:
        problem = "The file is not UTF-8 text. Save it as CSV UTF-8."
    except UsageError as error:
        problem = str(error)
    # Raised outside the handlers, the error has no context and no frame that holds the data.
    raise UsageError(f"Cannot read {escape_text(os.fspath(path))}. {problem}")


def _parse_content(
    content: bytes, columns: Mapping[str, Column], max_rows: int
) -> dict[str, Array]:
    for table_format in FORMATS:
        if table_format.matches_content(content):
            return table_format.read_columns(content, columns, max_rows)
    names = " or ".join(table_format.name for table_format in FORMATS)
    raise UsageError(f"The file is {detect_unsupported_format(content)}. Save it as {names}.")
