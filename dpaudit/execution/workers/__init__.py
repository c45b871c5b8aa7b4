"""Runs tasks in other processes. `pool.Pool` is the interface, and `backends/` implements it."""
