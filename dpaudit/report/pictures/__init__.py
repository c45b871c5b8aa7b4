"""Pictures for reports. Importing this package loads matplotlib, so callers import it lazily."""

from dpaudit.base.settings import use_auditor_settings
from dpaudit.report.document import Document
from dpaudit.report.pictures import budget, guarantees, outputs, sweeps, trade_off
from dpaudit.report.pictures.canvas import Picture, use_style
from dpaudit.report.witnesses import select_witnesses
from dpaudit.result import Result
from dpaudit.tracing.result import Trace


@use_auditor_settings()
def draw_result(result: Result) -> list[Picture]:
    """Return every picture that applies to `result`."""
    witnesses = [witness for _, witness in select_witnesses(result)]
    # All pictures use one witness, so that A and B mean the same datasets in each.
    witness = min(
        witnesses, key=lambda w: (w.profile is None, w is not result.witness), default=None
    )
    with use_style():
        pictures = [
            guarantees.draw_secret_lengths(result),
            witness and outputs.draw_distributions(result, witness),
            witness and outputs.draw_privacy_loss(result, witness),
            guarantees.draw_delta_curve(result),
            witness and trade_off.draw_trade_off(result, witness),
        ]
    return [picture for picture in pictures if isinstance(picture, Picture)]


@use_auditor_settings()
def draw_sweep(document: Document) -> list[Picture]:
    if (sweep := document.sweep) is None:
        return []
    with use_style():
        curves = [sweeps.draw_curves(sweep)] if sweep.curves else []
        return [*curves, *sweeps.draw_bounds(sweep, document.entries)]


@use_auditor_settings()
def draw_trace(trace: Trace) -> Picture:
    with use_style():
        return budget.draw_budget(trace)
