"""What can run in ONNX."""

from typing import Any

from qtuning.errors import ModelError
from qtuning.models.pins import read_config
from qtuning.records import ModelPin
from qtuning.settings import Settings

ARCHITECTURES = ("bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert")
ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu": ("Gelu", {}),
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), ("Gelu", {"approximate": "tanh"})),
    "relu": ("Relu", {}),
}


def activation_of(config: dict[str, Any]) -> str:
    return next((config[key] for key in ("hidden_activation", "hidden_act", "activation") if key in config), "gelu")


class OnnxError(ModelError):
    """Its message is a clause: why ONNX cannot stand in for torch."""


def require_supported(pin: ModelPin, settings: Settings) -> None:
    config = read_config(pin)
    if config["model_type"] not in ARCHITECTURES:
        raise OnnxError(f"only encoders run in ONNX, and {pin.id} is a {config['model_type']} model")
    if settings.attention != "isolated":
        raise OnnxError(f"under attention={settings.attention} a prompt has no fixed keys and values for the graph")
    if (activation := activation_of(config)) not in ACTIVATIONS:
        raise OnnxError(f"the graph lacks {activation}, the activation of {pin.id}")
