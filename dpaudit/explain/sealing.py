"""Encrypts events from an audit around a dataset, since a key or a cut may quote that dataset."""

import json
import re

import msgspec

from dpaudit.events import AnyEvent, Sealed, Threshold
from dpaudit.outputs import Column
from dpaudit.result.json_format import to_data
from dpaudit.serialization.result_codec import unpack

_HIDDEN = "‹hidden›"


def seal_event(event: AnyEvent, threshold: Threshold, key: bytes) -> Sealed:
    first_column, *other_columns = dict.fromkeys(threshold.list_columns())
    # An index, a key or an attribute name may come from the data, and so may the number of columns.
    path = re.sub(r"[\[.].*", f"[{_HIDDEN}]", first_column.path, flags=re.DOTALL)
    is_type_name = first_column.kind in ("error", "warning") and "(" not in first_column.token
    column = Column(first_column.kind, path, first_column.token if is_type_name else _HIDDEN)
    if other_columns:
        outline = "a score of several parts of the output passes a hidden cut"
    elif column.is_flag:
        outline = column.format_condition(threshold.above)
    else:
        outline = f"{column} is in a hidden range"
    return Sealed.encrypt(outline, json.dumps(to_data(event)).encode(), key)


def unseal_event(event: Sealed, key: bytes) -> AnyEvent:
    decrypted: AnyEvent = msgspec.convert(unpack(json.loads(event.decrypt(key))), AnyEvent)
    return decrypted
