"""Follows a mechanism's own noise. docs/tracing.md has the manual and the method."""
