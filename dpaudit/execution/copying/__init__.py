"""Copies of a Python mechanism, for workers and for the cache check."""
