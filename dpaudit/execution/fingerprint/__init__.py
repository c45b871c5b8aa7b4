"""Checksums of a mechanism's code, values and inputs, which a log compares."""
