"""Utilities that are independent of differential privacy."""
