"""Turns hypotheses into valid bounds, without trusting anything that the search reports.

docs/method.md proves this package, with `bounds` and `claims`. Start reading at `verifier.py`.
"""

from dpaudit.verify.hypothesis import Finding, Hypothesis, Prediction
from dpaudit.verify.verifier import Verifier

__all__ = ["Finding", "Hypothesis", "Prediction", "Verifier"]
