"""Events: fixed predicates on one output, which are saved as plain data."""

from dpaudit.events.event import Event
from dpaudit.events.sealed import Sealed
from dpaudit.events.secret import HoldsSecret
from dpaudit.events.statement import Statement
from dpaudit.events.threshold import Graded, Threshold

AnyEvent = Threshold | Graded | HoldsSecret | Sealed | Statement

__all__ = ["AnyEvent", "Event", "Graded", "HoldsSecret", "Sealed", "Statement", "Threshold"]
