"""Defaults for the libraries that we start. A variable that the user has set always wins."""

import atexit
import gc
import os
import sys


def turn_telemetry_off() -> None:
    """Turns off the telemetry of Hugging Face, DVC and ONNX Runtime. `import qtuning` calls it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("DVC_NO_ANALYTICS", "1")
    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        if constants := sys.modules.get("huggingface_hub.constants"):  # It has read its variables already.
            vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True


def set_defaults() -> None:
    """Sets the variables that commands and flows run with. torch and Prefect read them once, so call it first."""
    if "PREFECT_SERVER_ANALYTICS_ENABLED" not in os.environ:  # Setting Prefect's own switch is how to opt in.
        os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
        os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # By default an idle OpenMP thread spins. When other processes share the cores, that slows training many times.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def collect_less() -> None:
    """Makes Python's garbage collector run rarely. Call it only in a process that qtuning itself started.

    By default the collector takes a third of the time to import Prefect or torch, and seconds more at exit.
    """
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
