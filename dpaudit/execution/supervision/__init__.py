"""Limits on running user code: timeouts, child processes and printed output."""
