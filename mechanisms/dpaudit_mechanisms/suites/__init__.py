"""Benchmark suites that measure the auditor. Each suite lists its audits in `CASES`."""
