"""Running on a GPU: mixed precision, smaller batches when memory runs out, and the faults of the machine itself."""

import re
import traceback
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
_MACHINE_MESSAGES = re.compile(
    r"CUDA( runtime)? (error|driver|unknown|initialization|call failed)|cuda[A-Z]\w+\(|CUDA.capable|No (CUDA|HIP) GPUs|"
    r"NVIDIA driver|CUBLAS_|CUDNN_|cuDNN error|cusolver|nvrtc|libcu\w+\.so|HIP error|NVML_|MPS backend|"
    r"C\+* compiler|Triton Error",
    re.IGNORECASE,
)
_MACHINE_MODULES = ("torch.cuda", "triton", "cutlass")
"""These start the driver or compile kernels and never see a task's rows, so any error in them is the machine's."""


def in_parts(
    work: Callable[[Sequence[Row]], Result], batches: Iterable[Sequence[Row]]
) -> Iterator[tuple[Sequence[Row], Result]]:
    """Yields each batch with its result, in order. A batch that runs out of GPU memory is halved until it fits."""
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


def use_prebuilt_kernels() -> None:
    """Turns off, for this process, the CUDA kernels that torch compiles on first use.

    From 2.13 on, torch sends a `bmm` with an inner size of 1 to Triton, which needs a C compiler that slim images lack.
    The backward pass makes that shape from any dimension of size 1, so it cannot be avoided.
    """
    if compiled := getattr(torch.backends, "python_native", None):
        for language in compiled.all_dsls:
            getattr(compiled, language).disable()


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
    """Turns a fault of the GPU, its driver or its compilers into a `MachineError`, which holds no arrival."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        if blames_task and _share_of_others(device) <= CROWDED:
            raise TrainingError(f"{device} has too little memory for one row. Lower train.max_tokens.") from error
        raise MachineError(f"{device} is out of memory. Stop what else uses it, or set device=cpu.") from error
    except Exception as error:
        if not _is_machine_fault(error, cause := str(error).strip().partition("\n")[0]):
            raise
        raise MachineError(f"{device} failed ({cause}). Check the GPU and its driver, or set device=cpu.") from error


def _is_machine_fault(error: Exception, cause: str) -> bool:
    if "device-side assert" in cause:  # A kernel checked its input, so the data or the code is at fault.
        return False
    if isinstance(error, RuntimeError) and _MACHINE_MESSAGES.search(cause):
        return True
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(f"{module}.".startswith(f"{name}.") for module in modules for name in _MACHINE_MODULES)


def _share_of_others(device: torch.device) -> float:
    """The share of the GPU's memory that other processes hold."""
    if device.type != "cuda":
        return 0.0
    try:
        free, total = torch.cuda.mem_get_info(device)
    except RuntimeError:  # It is too full even to ask.
        return 1.0
    return 1 - (free + torch.cuda.memory_reserved(device)) / total
