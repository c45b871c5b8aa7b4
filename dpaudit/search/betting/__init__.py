"""Selects the bets of the sequential test."""
