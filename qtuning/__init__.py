"""One frozen language model learns a stream of text tasks. The names in `__all__` are the public API."""

from qtuning.errors import InputError, QTuningError, StoreError
from qtuning.exports.loading import Export
from qtuning.stream import Stream, check
from qtuning.tasks.options import ReadOptions

__all__ = ["Export", "InputError", "QTuningError", "ReadOptions", "StoreError", "Stream", "check"]
