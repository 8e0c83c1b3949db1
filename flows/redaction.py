"""Keeps rows and labels out of Prefect, whose logs and states no erasure reaches.

Prefect records the message and the causes of each exception that leaves a task or a flow. So the only exception that
it gets to see is `Redacted`, and the caller gets the original back.
"""

import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from qtuning.errors import MachineError, ModelError, NotFoundError, QTuningError, SettingError, StoreError
from qtuning.operations.watch.source import SourceError

P = ParamSpec("P")
T = TypeVar("T")

HELD_REASON = "`qtuning status` gives the reason."
_NEVER_QUOTE_DATA = (StoreError, MachineError, SourceError, SettingError, ModelError, NotFoundError)


class Redacted(Exception):
    """Stands for `original` while that passes through Prefect. Its message quotes no data."""

    def __init__(self, original: Exception, message: str | None = None) -> None:
        super().__init__(message or safe_message(original))
        self.original = original

    def __reduce__(self) -> tuple[Any, ...]:
        """Prefect pickles exceptions for its result storage and for Dask. The original's message is left behind."""
        kind = type(self.original) if isinstance(self.original, QTuningError) else RuntimeError
        return Redacted, (kind(str(self)), str(self))


def safe_message(error: Exception) -> str:
    """The error's message if its class never quotes data. Otherwise its class, and where it was raised."""
    if type(error) is QTuningError or isinstance(error, _NEVER_QUOTE_DATA):
        return str(error)
    name = f"{type(error).__name__} ({error.strerror})" if isinstance(error, OSError) else type(error).__name__
    if isinstance(error, QTuningError):
        return f"{name}. Its message may quote a row, so it is left out."
    frames = "".join(traceback.format_tb(error.__traceback__)[-8:])
    return f"{name}. Its message may quote a row, so it is left out: `qtuning ingest` prints it. Raised at:\n{frames}"


def redacting(work: Callable[P, T]) -> Callable[P, T]:
    """Wraps the body of a Prefect task, so that it raises only `Redacted`."""

    @wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return work(*args, **kwargs)
        except Exception as error:
            redacted = Redacted(error)
        raise redacted  # Outside the handler, so that the original is not its context.

    return run


def restoring(call: Callable[P, T]) -> Callable[P, T]:
    """Wraps a call into Prefect, so that it raises the original of a `Redacted`."""

    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return call(*args, **kwargs)
        except Redacted as redacted:
            original = redacted.original
        raise original

    return run
