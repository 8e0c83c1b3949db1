"""One frozen language model learns a stream of text tasks. The names in `__all__` are the public API."""

from qtuning.environment import turn_telemetry_off
from qtuning.errors import InputError, QTuningError, StoreError
from qtuning.exports.export import Export
from qtuning.records import Answer
from qtuning.results import RoutedAnswer
from qtuning.stream import Stream, check
from qtuning.tasks.options import ReadOptions

turn_telemetry_off()

__all__ = [
    "Answer",
    "Export",
    "InputError",
    "QTuningError",
    "ReadOptions",
    "RoutedAnswer",
    "StoreError",
    "Stream",
    "check",
]
