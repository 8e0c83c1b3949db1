"""Every error that qtuning raises on purpose. A message names the thing, the cause and the next step."""


class QTuningError(Exception):
    """The work failed. The command line exits with 1."""


class InputError(QTuningError):
    """The request or its data is wrong, so repeating it cannot help. The command line exits with 2."""


class DataError(InputError):
    """Task data cannot be read, or cannot be learned from."""


class NoLabelsError(DataError):
    """A file to append has no row that anyone has answered."""


class VersionError(DataError):
    """Sound rows would do a task harm as its next version. The message has the commands to go on with."""


class SettingError(InputError):
    """A setting is unknown, out of range or out of its scope."""


class ModelError(InputError):
    """The backbone is unknown, unsupported or not the pinned one."""


class NotFoundError(InputError):
    """No such workspace, stream, task, revision or tag."""


class ErasedError(NotFoundError, DataError):
    """The rows or the snapshot were deleted for good."""


class TrainingError(QTuningError):
    """Training ran and gave nothing fit to publish."""


class GateError(TrainingError):
    """The quality gate objects to a trained version."""


class MachineError(QTuningError):
    """The GPU failed or is full. It says nothing against the arrival, which waits."""


class StoreError(QTuningError):
    """The store refused a request."""


class StoreUnavailableError(StoreError):
    """The store did not answer. A later attempt may succeed."""


class DamagedStoreError(StoreError):
    """Stored bytes are missing, or are not the ones that the log vouches for."""


class NewerFormatError(StoreError):
    """A later release of qtuning wrote this."""
