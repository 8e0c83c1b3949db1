"""Builds ahead of time what answering through ONNX Runtime needs of a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qtuning.errors import InputError, QTuningError
from qtuning.inference.engine import answering_engine
from qtuning.inference.onnx.cache import graph_folder
from qtuning.models.pins import model_file, pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
from qtuning.settings.keys import changed, split_local
from qtuning.workspace.workspace import Workspace


def prepare_graph(workspace: Workspace | None, model: str | None, changes: Mapping[str, Any]) -> Path:
    """Returns the graph's folder. It is for the workspace's stream, or else for a new stream on `model`."""
    shared, local = split_local(changes)
    if workspace and shared:
        raise InputError(f"The stream has its own {', '.join(shared)}. To choose another, give --model too.")
    if workspace:
        state = workspace.head().state
        pin, settings, machine = state.model, state.settings, changed(workspace.machine, local)
    else:
        pin = pin_model(model or "")
        settings, machine = new_settings(pin, shared), changed(Machine(), local)
    int8 = machine.engine == "onnx-int8"
    answering_engine(pin, settings, changed(machine, {"engine": "onnx-int8" if int8 else "onnx"}))
    model_file(pin, "tokenizer.json")
    if not (folder := graph_folder(pin, settings.encoder.pooling, int8)).is_dir():
        raise QTuningError(f"The graph could not be kept in {folder.parent}. Set XDG_CACHE_HOME to a writable folder.")
    return folder
