"""Audits scores from outside dpaudit, such as an attack's scores on trained models."""

from dpaudit.scores.audit import audit_scores

__all__ = ["audit_scores"]
