"""Readers of the values in files that earlier releases saved."""
