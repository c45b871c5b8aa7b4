"""Reads released tables, as counts of the rows that match a filter or as rows by key."""
