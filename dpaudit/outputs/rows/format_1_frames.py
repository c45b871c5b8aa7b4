"""Views of a plain frame as results of format 1 address it. They must never change.

Their row keys depend on the column order, so a search never uses them. They serve the replay of
saved events, and `flatten_output`, whose value count is part of a saved secret event.
"""

from typing import Any

from dpaudit.outputs.rows.frame_views import build_order_steps, build_row_dict
from dpaudit.outputs.snapshot.plain import Frame


def to_containers(frame: Frame) -> Any:
    """Return `frame` as nested dicts and lists."""
    if frame.library == "pyarrow":
        return frame.rows
    names = _get_column_names(frame)
    labels = [()] * frame.length if frame.index is None else [(entry,) for entry in frame.index]
    rows = build_row_dict(labels, frame.rows, names)
    return rows if names is None else {"columns": names, "rows": rows}


def get_order_steps(frame: Frame) -> dict[str, Any]:
    """Return the numbers that depend on the row order of `frame`, by path step."""
    numbers = frame.numbers if frame.index is None else ()
    return build_order_steps(frame, numbers, _get_column_names(frame), ".index", ".loc")


def _get_column_names(frame: Frame) -> list[Any] | None:
    if frame.names is None or len(set(frame.names)) == len(frame.names):
        return frame.names
    return [(name, position) for position, name in enumerate(frame.names)]
