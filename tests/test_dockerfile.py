"""The small install and the images. No builder is needed: the Dockerfile's steps run here, each image in a folder."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import pytest

from qtuning import Stream
from tests.serving.test_app import wait_until
from tests.streams import cli, drain

ROOT = Path(__file__).parent.parent
DOCKERFILE = (ROOT / "Dockerfile").read_text()
STAGES = {
    name: (parent, [line.split(" ", 1) for line in steps.splitlines() if line and not line.startswith("#")])
    for parent, name, steps in re.findall(r"^FROM (\S+) AS (\w+)\n(.*?)(?=^FROM|\Z)", DOCKERFILE, re.M | re.S)
}
NEEDS_ROOT = ("useradd ", "apt-get ")


def test_the_small_install_has_the_project_s_own_bounds():
    lines = {line for line in (ROOT / "requirements-serve.txt").read_text().splitlines() if not line.startswith("#")}
    assert lines < set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])


def test_a_command_that_the_small_install_lacks_says_so(monkeypatch):
    monkeypatch.setattr(Stream, "__init__", lambda *_: __import__("torch.nn"))
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "torch.nn", raising=False)
    run = cli("ingest")
    assert (run.code, "This needs torch" in run.err) == (1, True)


@dataclass
class Image:
    root: Path
    environment: dict = field(default_factory=dict)
    folder: Path = Path()
    entrypoint: list = field(default_factory=list)

    def inside(self, text):
        return re.sub(r"(?<![\w.])/(?=src\b|opt/qtuning|home/qtuning)", f"{self.root}/", text)

    def run(self, command):
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-ec", command], **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def build(self, stage, others):
        parent, steps = STAGES[stage]
        if parent in STAGES:
            self.build(parent, others)
        for instruction, arguments in steps:
            self.step(instruction, arguments, others)
        return self

    def step(self, instruction, arguments, others):
        if instruction == "ENV":
            pairs = (one.split("=") for one in self.inside(arguments).split())
            self.environment |= {name: value.replace("$PATH", self.environment["PATH"]) for name, value in pairs}
        elif instruction == "WORKDIR":
            self.folder = Path(self.inside(arguments))
            self.folder.mkdir(parents=True, exist_ok=True)
        elif instruction == "USER":
            self.environment["HOME"] = self.inside(f"/home/{arguments}")
        elif instruction == "COPY":
            origin = re.match(r"--from=(\w+)", arguments)
            *sources, target = (word for word in arguments.split() if not word.startswith("--"))
            for source in (Path(others[origin[1]].inside(one)) if origin else ROOT / one for one in sources):
                if source.is_dir():
                    shutil.copytree(source, self.folder / self.inside(target), symlinks=True)
                else:
                    shutil.copy(source, self.folder / target)
        elif instruction == "RUN" and arguments.endswith("pip install ."):
            # All of the dependencies would take gigabytes, so they are borrowed.
            site = next(self.root.glob("opt/qtuning/lib/*/site-packages"))
            self.run("pip install --no-deps .")
            (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        elif instruction == "RUN" and not arguments.startswith(NEEDS_ROOT):
            self.run(self.inside(arguments))
        elif instruction == "ENTRYPOINT":
            self.entrypoint = json.loads(arguments)


def megabytes(*folders):
    return sum(path.lstat().st_size for folder in folders for path in folder.rglob("*") if path.is_file()) / 10**6


@pytest.mark.slow
def test_the_server_s_image_is_small_and_answers_routes_records_and_follows_an_erasure_offline(tmp_path):
    model = re.search(r"^ARG MODEL=(.*)", DOCKERFILE, re.M)[1]
    kept = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME")}
    graph = Image(tmp_path / "full", kept | {"MODEL": model}).build("graph", {})
    assert "A classification task" in graph.run(f"qtuning check {ROOT}/data/support6/card_issues")
    image = Image(tmp_path / "server", dict(kept)).build("server", {"graph": graph})
    packages = {one["name"].lower() for one in json.loads(image.run("pip list --format json"))}
    sizes = megabytes(image.root / "opt"), megabytes(image.root / "home")
    print(f"{len(packages)} packages in {sizes[0]:.0f} MB, and {sizes[1]:.0f} MB of graph and tokenizer")
    assert packages.isdisjoint({"torch", "prefect", "dvc", "transformers"}) and sizes[0] < 500

    stream = Stream.init(tmp_path / "team", model=model, settings={"train.steps": 1})
    for task in ("card_issues", "travel_desk"):
        stream.add(task, ROOT / "data/support6" / task)
    drain(stream)
    first = stream.rows("card_issues")[0]
    text, recorded = first["text"], tmp_path / "recorded"
    image.environment |= {"STORE": stream.status().store, "QTUNING_TOKEN": "secret", "HF_HUB_OFFLINE": "1"}
    command = [*image.entrypoint, "--host", "127.0.0.1", "--port", "0", "--record", recorded]
    with subprocess.Popen(
        command, cwd=image.folder, env=image.environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url, token = server.stdout.readline().split()[-1], {"Authorization": "Bearer secret"}
            with httpx.Client(base_url=url, headers=token, timeout=60, trust_env=False) as http:
                (found,) = http.post("/v1/predict", json={"items": [{"text": text}]}).json()["results"]
                assert (found["task"], found["label"]) == ("card_issues", first["label"])
                item = {"task": "card_issues", "text": text, "label": first["label"]}
                assert http.post("/v1/feedback", json={"items": [item]}).status_code == 200
                assert first["label"] in image.run(
                    f"qtuning -C stream predict card_issues --input {recorded}/_feedback/card_issues.jsonl"
                )
                stream.erase("card_issues")
                wait_until(lambda: not [*recorded.rglob("card_issues.jsonl")])
                assert [task["name"] for task in http.get("/v1/tasks").json()["tasks"]] == ["travel_desk"]
        finally:
            server.kill()
