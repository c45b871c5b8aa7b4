"""Writing of reports, results, specs and indexes to disk."""
