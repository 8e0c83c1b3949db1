"""Loads a pinned backbone: frozen, on its device, and with no output on the terminal."""

import pkgutil
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.utils import logging

from qtuning.errors import ModelError, SettingError
from qtuning.models.attention import hooks
from qtuning.models.backbone import Backbone
from qtuning.models.compatibility import resolve_settings
from qtuning.models.device import device_faults, training_precision, use_prebuilt_kernels
from qtuning.models.families import FAMILIES
from qtuning.models.generator import Generator
from qtuning.models.hub import download_weights
from qtuning.models.pins import check_unchanged, read_config
from qtuning.records import ModelPin
from qtuning.settings import Machine
from qtuning.settings.method import MethodSettings


def load_backbone(pin: ModelPin, settings: MethodSettings, machine: Machine) -> Backbone:
    """Loads the model. It reads only settings that are fixed at `init`, so one backbone serves every revision."""
    device = choose_device(machine.device)
    if machine.threads != "auto":
        torch.set_num_threads(machine.threads)
    attention = resolve_settings(pin, settings).attention
    options = {"dtype": getattr(torch, settings.precision), "attn_implementation": hooks.ATTENTION}
    model = load_frozen(pin, device, **options)
    family = FAMILIES[pin.family]
    network = pkgutil.resolve_name(f"qtuning.models.{family.own_networks.get(model.config.model_type, family.network)}")
    with device_faults(device, blames_task=False):
        if family.writes:
            backbone = Generator(pin, model, network(model, attention), attention)
        else:
            backbone = network(pin, model, attention, settings.encoder.pooling)
    if machine.checkpointing:
        checkpoint_layers(model)
    return backbone


def load_frozen(pin: ModelPin, device: torch.device, **options: Any) -> PreTrainedModel:
    """Loads the transformers model from safetensors, and never runs code that comes with it."""
    check_unchanged(pin)
    read_config(pin)
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    # Given a Hub id, transformers asks for optional files on every load, and retries if the Hub does not answer.
    folder = pin.id if pin.local else download_weights(pin.id, pin.commit)
    options = {"dtype": torch.float32, "local_files_only": True, **options}
    try:
        model, found = getattr(transformers, FAMILIES[pin.family].auto_class).from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True, **options
        )
    except (OSError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise ModelError(f"{pin.id}: its safetensors weights did not load ({cause}). Check the model.") from error
    # transformers fills a missing weight at random, which would give other answers in every process.
    if missing := sorted(name for name in found["missing_keys"] if not name.startswith("pooler.")):
        raise ModelError(f"{pin.id}: its weights lack {missing[0]}. Choose a complete model.")
    if device.type == "cuda":
        use_prebuilt_kernels()
    with device_faults(device, blames_task=False):
        return model.requires_grad_(False).eval().to(device)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _is_supported() else "cpu"
    device = torch.device(name)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise SettingError(f"device=mps, but torch {torch.__version__} sees no Apple GPU here. Set device=auto.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"device={name}, but torch {torch.__version__} sees {torch.cuda.device_count()} GPUs here. Set device=auto."
        )
    return device


def _is_supported() -> bool:
    """Runs one kernel, because torch calls a GPU available even if it has no kernels built for it."""
    with device_faults(torch.device("cuda"), blames_task=False):
        try:
            torch.ones(1, device="cuda").add(1).item()
        except RuntimeError as error:
            if "no kernel image" not in str(error):
                raise
            warnings.warn(f"torch {torch.__version__} cannot run on this GPU, so the CPU is used.", stacklevel=1)
            return False
    return True


def checkpoint_layers(model: nn.Module) -> None:
    """Turns on gradient checkpointing: each layer keeps only its input, and runs again in the backward pass.

    transformers' own checkpointing acts only in training mode, which adds dropout.
    """
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(_checkpointed, layer.forward)


def _checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    # A prompt's keys and values are not among a layer's outputs. Only non-reentrant checkpoints keep their gradient.
    # The second run must choose the kernels that the first one did.
    contexts = nullcontext(), training_precision(args[0].device)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False, context_fn=lambda: contexts)
