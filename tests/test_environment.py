import os
import subprocess
import sys

import pytest

SWITCHES = ("HF_HUB_DISABLE_TELEMETRY", "DISABLE_TELEMETRY", "DO_NOT_TRACK", "DVC_NO_ANALYTICS")


@pytest.mark.parametrize(
    ("imports", "own", "off"),
    [
        ("qtuning, huggingface_hub.constants", {}, True),
        ("huggingface_hub.constants, qtuning", {}, True),
        ("qtuning, huggingface_hub.constants", {"HF_HUB_DISABLE_TELEMETRY": "0"}, False),
    ],
)
def test_from_python_telemetry_is_off_unless_the_user_turned_it_on(imports, own, off):
    """The Hub's library names torch's version in its requests only while its telemetry is on."""
    program = f"""
import os, {imports}
from huggingface_hub.utils import build_hf_headers
print("torch/" not in build_hf_headers()["user-agent"], os.environ["DVC_NO_ANALYTICS"])
"""
    environment = {name: value for name, value in os.environ.items() if name not in SWITCHES} | own
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == f"{off} 1\n"
