"""Calls the mechanism on datasets, in this process or in others, and counts the runs."""
