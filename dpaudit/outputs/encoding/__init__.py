"""Converts the plain outputs of many runs to columns."""
