"""Starts optional background threads."""

import threading
from collections.abc import Callable


def start_daemon_thread(target: Callable[[], object]) -> threading.Thread | None:
    """Run `target` in a daemon thread. Return None on a platform that cannot start one."""
    thread = threading.Thread(target=target, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread
