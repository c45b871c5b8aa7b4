"""Realistic pipelines that the search is not tuned on, to show whether its power generalizes."""

from dpaudit_mechanisms.suites.pipelines import calibration, contributions, exact, releases

BUGS = (*contributions.CASES, *calibration.CASES, *releases.CASES)
EXACT = exact.CASES
