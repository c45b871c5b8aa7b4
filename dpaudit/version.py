"""Version number, from which the package metadata is built."""

__version__ = "0.1.0"
