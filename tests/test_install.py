"""The package as users get it: installed away from the checkout."""

import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run("git", "clone", ROOT, folder / "checkout")
    run(sys.executable, "-m", "build", "--outdir", folder, folder / "checkout")
    (built,) = folder.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(built).namelist()} == {"qtuning"}
    assert "qtuning/slot_samples/1_GetWeather/train.jsonl" in zipfile.ZipFile(built).namelist()
    return built


@pytest.mark.parametrize("package", [wheel, lambda folder: f"git+{ROOT.as_uri()}"], ids=["wheel", "git URL"])
def test_the_demo_runs(tmp_path, package):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    python = environment / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package(tmp_path))
    # The dependencies are borrowed. A folder named in a .pth file does not bring its own editable installs along.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(environment) in run(python, "-c", "import qtuning.flows as f; print(f.__file__)", cwd=tmp_path)

    assert "Intact" in run(environment / "bin/qtuning", "demo", cwd=tmp_path)
    evaluation = json.loads(run(environment / "bin/qtuning", "-C", "demo", "evaluate", "--json", cwd=tmp_path))
    assert len(evaluation["tasks"]) == 5 and evaluation["average"] >= 0.85
