"""Every error that qtuning raises on purpose. A message names the thing, the cause and the next step."""


class QTuningError(Exception):
    """The work failed. The command line exits with 1."""


class InputError(QTuningError):
    """The request or its data is wrong, so repeating it cannot help. The command line exits with 2."""


class DataError(InputError):
    """Task data cannot be read, or cannot be learned from."""


class NoLabelsError(DataError):
    """No row of a file to append has a label or a target."""


class VersionError(DataError):
    """The rows are valid, but as the task's next version they would lose rows or labels that it has."""


class SettingError(InputError):
    """A setting is unknown, out of range or out of its scope."""


class ModelError(InputError):
    """The backbone is unknown, unsupported or not the pinned one."""


class NotFoundError(InputError):
    """No such workspace, stream, task, revision or tag."""


class ErasedError(NotFoundError, DataError):
    """The rows or the snapshot were deleted for good."""


class TrainingError(QTuningError):
    """Training ran, but its result cannot be published."""


class GateError(TrainingError):
    """The quality gate objects to a trained version."""


class MachineError(QTuningError):
    """The GPU or its driver failed, or its memory is full. The arrival is not at fault, so it goes on waiting."""


class StoreError(QTuningError):
    """The store refused a request."""


class StoreUnavailableError(StoreError):
    """The store did not answer. A later attempt may succeed."""


class DamagedStoreError(StoreError):
    """Stored bytes are missing, or do not have the hash that the log records for them."""


class NewerFormatError(StoreError):
    """A later release of qtuning wrote this."""
