"""Running of one audit or trace from the command line, with its Dask client and progress bar."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from dpaudit.base.redaction import redact_errors
from dpaudit.base.text import escape_text, format_value, truncate_text
from dpaudit.errors import AuditError, UsageError
from dpaudit.options import Options

if TYPE_CHECKING:
    from rich.console import Console

    from dpaudit.result import Result
    from dpaudit.spec.model import Case
    from dpaudit.tracing.result import Trace

_CONNECT_TIMEOUT = 10
# Slow calls report progress rarely, and the time estimate needs two reports within this window.
_SPEED_WINDOW_SECONDS = 86_400


def audit_case(case: Case, options: Options, label: str) -> Result:
    """Run one audit in worker processes, with a progress bar named `label`."""
    from dpaudit.auditing import run_audit
    from dpaudit.checkpoint.log import apply_logged_seed

    options = apply_logged_seed(options)
    with show_progress_bar(label) as progress:
        return redact_errors(run_audit)(
            case.mechanism, case.claim, case.neighbors, options, isolate=True, progress=progress
        )


def trace_case(case: Case, options: Options, label: str) -> Trace:
    """Run one trace in this process, with a progress bar named `label`."""
    from dpaudit.tracing.api import run_trace

    with show_progress_bar(label) as progress:
        return redact_errors(run_trace)(
            case.mechanism, case.claim, case.neighbors, options, progress
        )


def resolve_scheduler(flags: dict[str, Any]) -> dict[str, Any]:
    """Replace `scheduler` in `flags` with an `executor`, which is closed when the command ends."""
    options = dict(flags)
    if (address := options.pop("scheduler", None)) is None:
        return options
    if "workers" in options:
        raise UsageError("Give --workers or --scheduler, not both.")
    if not address.strip():
        raise UsageError("--scheduler needs an address, such as tcp://127.0.0.1:8786.")
    if find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask: pip install 'dask[distributed]'")
    from distributed import Client
    from distributed.comm import get_address_host_port

    flag = f"--scheduler={format_value(address)}"
    try:
        # Parse the address first: a Client that fails to parse it hangs at exit.
        get_address_host_port(address, strict=False)
        client = Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"{flag} is not a scheduler's address: {error}") from None
    except OSError:
        raise AuditError(f"No Dask scheduler answered at {flag}. Check that it runs.") from None
    click.get_current_context().call_on_close(client.close)
    return options | {"executor": client}


@contextmanager
def _open_console() -> Iterator[Console]:
    """Open standard error through a duplicate descriptor, which `around` does not suppress."""
    from rich.console import Console

    console = Console(stderr=True)
    with ExitStack() as stack:
        with suppress(OSError):  # A captured stream has no descriptor.
            if console.is_terminal:
                descriptor = os.dup(console.file.fileno())
                console.file = stack.enter_context(open(descriptor, "w", encoding=console.encoding))
        yield console


@contextmanager
def show_progress_bar(label: str) -> Iterator[Callable[[str, int, int], None]]:
    """Show a bar on standard error, if that is a terminal. Yield the callback that updates it."""
    from rich import progress

    label = escape_text(truncate_text(label, 40))
    with (
        _open_console() as console,
        progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            "elapsed,",
            progress.TimeRemainingColumn(),
            "left",
            speed_estimate_period=_SPEED_WINDOW_SECONDS,
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        ) as bar,
    ):
        task = bar.add_task(label, total=None)
        yield lambda phase, completed, total: bar.update(
            task, description=f"{label}: {phase}", completed=completed, total=total
        )
