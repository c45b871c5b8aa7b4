"""The drivers that measure a mechanism: a full audit, and a replay of a saved result."""

from dpaudit.auditing.api import audit, replay
from dpaudit.auditing.auditor import run_audit
from dpaudit.auditing.replayer import run_replay
from dpaudit.auditing.rounds import read_log

__all__ = ["audit", "read_log", "replay", "run_audit", "run_replay"]
