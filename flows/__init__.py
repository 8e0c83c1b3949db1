"""Prefect flows over the operations. This is the only package that imports Prefect."""

import os

# Prefect reads these on import. Its own switch for analytics counts as turning them on.
if "PREFECT_SERVER_ANALYTICS_ENABLED" not in os.environ:
    os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
    os.environ.setdefault("DO_NOT_TRACK", "1")
