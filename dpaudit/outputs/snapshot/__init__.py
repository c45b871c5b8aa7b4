"""Copies one output of any type to plain data."""
