"""Loads a pinned backbone: frozen, on its device, and with no output on the terminal."""

from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, PreTrainedModel
from transformers.utils import logging

from qtuning.backbones import hooks
from qtuning.backbones.checkpointing import checkpoint_layers
from qtuning.backbones.decoder import DecoderOnly
from qtuning.backbones.devices import choose_device
from qtuning.backbones.encoder import Encoder
from qtuning.backbones.generator import Generator
from qtuning.backbones.pinning import check_unchanged, resolve_settings
from qtuning.backbones.t5 import T5
from qtuning.errors import ModelError
from qtuning.learning.protocols import Backbone
from qtuning.records import Family, ModelPin
from qtuning.settings import Machine
from qtuning.settings.method import MethodSettings

LOADERS: dict[Family, Any] = {
    "encoder": AutoModel,
    "encoder-decoder": AutoModelForSeq2SeqLM,
    "decoder": AutoModelForCausalLM,
}


def load_backbone(pin: ModelPin, settings: MethodSettings, machine: Machine) -> Backbone:
    """Only settings that are fixed when a stream starts count here, so one backbone serves every revision."""
    device = choose_device(machine.device)
    if machine.threads != "auto":
        torch.set_num_threads(machine.threads)
    attention = resolve_settings(pin, settings).attention
    options = {"dtype": getattr(torch, settings.precision), "attn_implementation": hooks.ATTENTION}
    model = load_frozen(LOADERS[pin.family], pin, device, **options)
    if machine.checkpointing:
        checkpoint_layers(model)
    if pin.family == "encoder":
        return Encoder(pin, model, attention)
    network = DecoderOnly if pin.family == "decoder" else T5
    return Generator(pin, model, network(model, attention), attention)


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
