"""Loads a pinned backbone: frozen, on its device, and with no output on the terminal."""

from collections.abc import Callable
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModel, PreTrainedModel
from transformers.utils import logging

from qtuning.backbones import hooks
from qtuning.backbones.devices import choose_device
from qtuning.backbones.encoder import Encoder
from qtuning.backbones.pinning import check_unchanged, resolve_settings
from qtuning.errors import ModelError
from qtuning.learning.protocols import Backbone
from qtuning.records import Family, ModelPin
from qtuning.settings import Machine
from qtuning.settings.method import MethodSettings


def load_backbone(pin: ModelPin, settings: MethodSettings, machine: Machine) -> Backbone:
    """Only settings that are fixed when a stream starts count here, so one backbone serves every revision."""
    device = choose_device(machine.device)
    if machine.threads != "auto":
        torch.set_num_threads(machine.threads)
    return BUILDERS[pin.family](pin, resolve_settings(pin, settings), device)


def load_frozen(loader: Any, pin: ModelPin, device: torch.device, **options: Any) -> PreTrainedModel:
    """Through `loader.from_pretrained`. It reads safetensors only, and never runs a model's own code."""
    check_unchanged(pin)
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    options = {"dtype": torch.float32, "revision": None if pin.local else pin.commit, **options}
    try:
        model, found = loader.from_pretrained(
            pin.id, use_safetensors=True, trust_remote_code=False, output_loading_info=True, **options
        )
    except (OSError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise ModelError(f"{pin.id}: its safetensors weights did not load ({cause}). Check the model.") from error
    # transformers fills a missing weight at random, which would give other answers in every process.
    if missing := sorted(name for name in found["missing_keys"] if not name.startswith("pooler.")):
        raise ModelError(f"{pin.id}: its weights lack {missing[0]}. Choose a complete model.")
    return model.requires_grad_(False).eval().to(device)


def _encoder(pin: ModelPin, settings: MethodSettings, device: torch.device) -> Backbone:
    return Encoder(pin, load_frozen(AutoModel, pin, device, attn_implementation=hooks.ATTENTION), settings.attention)


BUILDERS: dict[Family, Callable[[ModelPin, MethodSettings, torch.device], Backbone]] = {
    "encoder": _encoder,
}
