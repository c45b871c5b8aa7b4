"""Computes bounds from counts. A fault here gives false violations, so docs/method.md proves it."""
