"""Running on a GPU: mixed precision, smaller batches when memory runs out, and the faults of the machine itself."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from qtuning.errors import MachineError, TrainingError

Row = TypeVar("Row")
Result = TypeVar("Result")

CROWDED = 0.2
"""If other processes hold more than this share of the GPU's memory, running out of it is not the task's fault."""
_DRIVER = re.compile(
    r"CUDA (error|driver|unknown)|CUBLAS_|CUDNN_|cuDNN error|cusolver|CUDA-capable|HIP error|NVML_|MPS backend"
)


def in_parts(
    work: Callable[[Sequence[Row]], Result], batches: Iterable[Sequence[Row]]
) -> Iterator[tuple[Sequence[Row], Result]]:
    """Each batch with its result, in order. One that does not fit is halved until it does."""
    for batch in batches:
        try:
            result = work(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        else:
            yield batch, result
            continue
        torch.cuda.empty_cache()  # Outside the handler, whose traceback holds the failed pass's tensors.
        yield from in_parts(work, (batch[: len(batch) // 2], batch[len(batch) // 2 :]))


def batches_of(rows: Sequence[Row], size: int) -> Iterator[Sequence[Row]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


@contextmanager
def training_precision(device: torch.device) -> Iterator[None]:
    """On a GPU: bf16 if the hardware has it, and the attention kernel whose gradient is the same every time."""
    if device.type != "cuda":
        yield
        return
    bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast("cuda", dtype=torch.bfloat16 if bf16 else None, enabled=bf16), sdpa_kernel(SDPBackend.MATH):
        yield


@contextmanager
def device_faults(device: torch.device, *, blames_task: bool = True) -> Iterator[None]:
    """Turns CUDA's errors into ours. A failed assertion in a kernel is a fault of the data or the code, and passes."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        if blames_task and _share_of_others(device) <= CROWDED:
            raise TrainingError(f"{device} has too little memory for one row. Lower train.max_tokens.") from error
        raise MachineError(f"{device} is out of memory. Stop what else uses it, or set device=cpu.") from error
    except RuntimeError as error:
        if not _DRIVER.search(cause := str(error).partition("\n")[0]) or "device-side assert" in cause:
            raise
        raise MachineError(f"{device} failed ({cause}). Check the GPU and its driver, or set device=cpu.") from error


def _share_of_others(device: torch.device) -> float:
    if device.type != "cuda":
        return 0.0
    try:
        free, total = torch.cuda.mem_get_info(device)
    except RuntimeError:  # It is too full even to ask.
        return 1.0
    return 1 - (free + torch.cuda.memory_reserved(device)) / total
