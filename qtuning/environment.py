"""Defaults for the libraries that our commands and flows start. A variable that the user has set always wins."""

import os


def set_defaults() -> None:
    """Call it before torch, Prefect or DVC is imported: they read these once."""
    if "PREFECT_SERVER_ANALYTICS_ENABLED" not in os.environ:  # Setting Prefect's own switch is how to opt in.
        os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
        os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("DVC_NO_ANALYTICS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # By default an idle OpenMP thread spins. When other processes share the cores, that slows training many times.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
