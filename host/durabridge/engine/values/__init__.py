"""Stores users' values so that they come back after a crash with the same type and value, or fail at once.

Start reading at `codec`, which chooses how a value is recorded. `forms` describes the stored format, which `writer`
writes and `reader` reads, with `scalars` and `classes`. `shapes` and `conversion` make a value fit its annotation.
`plain_data` drops a value's classes, `secrets` masks it, and `digests` hashes it.
"""

from durabridge.engine.values.annotations import return_type
from durabridge.engine.values.codec import Codec, codec_for, is_same_signal, record_signal
from durabridge.engine.values.plain_data import as_json
from durabridge.engine.values.problems import NoLongerFits, explain, field_problems
from durabridge.engine.values.signals import signal_text
from durabridge.gateway.checking.misfits import printable

__all__ = [
    "Codec",
    "NoLongerFits",
    "as_json",
    "codec_for",
    "explain",
    "field_problems",
    "is_same_signal",
    "printable",
    "record_signal",
    "return_type",
    "signal_text",
]
