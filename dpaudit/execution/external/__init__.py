"""Mechanisms that run as a command or in another Python interpreter."""
