"""Twenty realistic bugs. An audit must refute each one, and must pass its fixed version."""

from dpaudit_mechanisms.suites.bugs import leaks, noise, sensitivity

CASES = (*sensitivity.CASES, *noise.CASES, *leaks.CASES)
