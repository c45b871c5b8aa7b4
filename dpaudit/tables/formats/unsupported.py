"""Signatures of file formats that are not read, so that an error can name the format."""

import re

# The first signature that matches the start of the file is used.
_FORMAT_BY_SIGNATURE = {
    rb"PK\x03\x04.*(xl/|docProps/)": "an Excel workbook (.xlsx)",
    rb"PK\x03\x04.*opendocument": "an OpenDocument file (.ods)",
    rb"PK\x03\x04.{26}[^\0]*\.npy": "a NumPy archive (.npz)",
    rb"PK\x03\x04|PK\x05\x06": "a zip archive",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook (.xls)",
    rb".{256}\0ustar": "a tar archive",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"\x1f\x8b": "gzipped twice",
    rb"BZh\d1AY&SY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded because it can run code",
    rb"\x89HDF": "an HDF5 file",
    rb"ARROW1\0": "an Arrow (Feather) file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"%PDF-": "a PDF file",
    rb'\s*(\[\s*)?\{\s*"|\s*\[[\s\[]*-?[\d.]+\s*,': "JSON",
}
_MAX_SIGNATURE_BYTES = 4096


def detect_unsupported_format(content: bytes) -> str | None:
    """Return a description of the format of `content`, or None if it may be CSV."""
    for signature, description in _FORMAT_BY_SIGNATURE.items():
        if re.match(signature, content[:_MAX_SIGNATURE_BYTES], re.DOTALL):
            return description
    # The CSV parser would truncate a cell at a NUL.
    return "not UTF-8 text, since it has NUL bytes" if b"\0" in content else None
