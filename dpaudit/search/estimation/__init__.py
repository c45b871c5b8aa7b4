"""Estimates the bound that a pair can give, and selects its best event."""
