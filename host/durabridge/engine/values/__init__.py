"""How users' values cross a crash, with the same type and value or not at all. Start reading at `codec`."""

from durabridge.engine.values.annotations import return_type
from durabridge.engine.values.codec import Codec, codec_for, is_same_signal, record_signal
from durabridge.engine.values.plain_data import as_json
from durabridge.engine.values.problems import NoLongerFits, explain, field_problems, printable
from durabridge.engine.values.signals import signal_text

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
