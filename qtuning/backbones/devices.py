"""Where the model runs, and in what precision it trains there."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from qtuning.errors import SettingError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"device={name}, but torch {torch.__version__} sees {torch.cuda.device_count()} GPUs here. Set device=auto."
        )
    return device


@contextmanager
def training_precision(device: torch.device) -> Iterator[None]:
    """On a GPU: bf16 if the hardware has it, and the attention kernel whose gradient is the same every time."""
    if device.type != "cuda":
        yield
        return
    bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast("cuda", dtype=torch.bfloat16 if bf16 else None, enabled=bf16), sdpa_kernel(SDPBackend.MATH):
        yield
