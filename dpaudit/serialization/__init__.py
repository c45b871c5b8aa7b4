"""Converts values to JSON and back. To support a new type, add an entry to type_table.py."""
