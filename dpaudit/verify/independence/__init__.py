"""Checks that a mechanism draws new noise on every call."""
