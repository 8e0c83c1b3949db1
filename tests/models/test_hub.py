"""The Hub's refusals and outages, from a stand-in on loopback. The client reads its address only at import."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import huggingface_hub
import pytest
from transformers import AutoModel

from tests.learners import tiny_pin

PINNER = """
import sys, time
time.sleep = lambda _: None
from qtuning import InputError
from qtuning.models.pins import pin_model
from qtuning.models.statement import stated_settings
for name in sys.argv[1:]:
    try:
        print("pinned", stated_settings(pin_model(name)))
    except InputError as error:
        print(error)
"""
LOADER = """
import sys, urllib.request, os
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
pins = [pin_model(name) for name in sys.argv[1:]]
for turn in ("first", "second"):
    urllib.request.urlopen(f"{os.environ['HF_ENDPOINT']}/team/whole/{turn}")
    for pin in pins:
        print(load_backbone(pin, new_settings(pin, {}), Machine(device="cpu")).width)
"""
COMMIT = "a" * 40
ABSENT, MIRRORED, DROPPED = (404, "EntryNotFound"), (404, ""), (0, "")
EMBEDDER = {
    "modules.json": json.dumps([{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]).encode(),
    "1_Pooling/config.json": b'{"pooling_mode": "cls"}',
    "config_sentence_transformers.json": ABSENT,
}
MODELS = {
    "whole": ({}, "pinned {}"),
    "sharded": ({"model.safetensors": ABSENT}, "pinned {}"),
    "mirrored": ({"model.safetensors": MIRRORED, "modules.json": MIRRORED}, "pinned {}"),
    "unmirrored": ({"config.json": MIRRORED}, "has no such model"),
    "pickled": ({"model.safetensors": ABSENT, "model.safetensors.index.json": ABSENT}, "has no safetensors weights"),
    "slow": ({"tokenizer.json": ABSENT}, "has no tokenizer.json. Load its tokenizer"),
    "gated": ({"config.json": (403, "GatedRepo")}, "is gated. Accept its terms"),
    "busy": ({"config.json": (429, "")}, "limiting requests (429)"),
    "busy-later": ({"modules.json": (429, "")}, "limiting requests (429)"),
    "unknown": ({"config.json": (401, "RepoNotFound")}, "has no such model"),
    "cls": (EMBEDDER, "pinned {'encoder.pooling': 'cls'}"),
    "cut-off": ({"modules.json": DROPPED}, "gave no modules.json"),
    "cut-off-later": (EMBEDDER | {"config_sentence_transformers.json": DROPPED}, "Check the network"),
    "modernbert-embed-base": ({}, "'classification: '"),
    "embedder": (EMBEDDER | {"config.json": b'{"model_type": "qwen3", "eos_token_id": 1}'}, "built on a decoder"),
}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.asked.append(self.path)
        _, _, model, *rest = self.path.split("/", 5)
        reply = ({"modules.json": ABSENT} | self.server.models[model]).get(rest[-1], b'{"model_type": "bert"}')
        if reply == DROPPED:
            return
        (status, code), body = ((200, ""), reply) if isinstance(reply, bytes) else (reply, b"")
        self.send_response(status)
        headers = {"X-Error-Code": code, "ETag": f'"{hashlib.sha1(body).hexdigest()}"', "Content-Length": len(body)}
        for key, value in (headers | ({} if reply == MIRRORED else {"X-Repo-Commit": COMMIT})).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_GET = do_HEAD = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.models, server.asked = {name: files for name, (files, _) in MODELS.items()}, []
        Thread(target=server.serve_forever, daemon=True).start()
        own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        own |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}

        def run(code, names, **more):
            command = [sys.executable, "-c", code, *(f"team/{name}" for name in names)]
            return subprocess.check_output(command, env=own | more, text=True).splitlines()

        server.run = run
        yield server
        server.shutdown()


def test_each_refusal_gets_its_own_advice_and_an_outage_is_never_a_missing_file(hub, tmp_path):
    lines = hub.run(PINNER, MODELS)
    assert [line for line, (_, advice) in zip(lines, MODELS.values(), strict=True) if advice not in line] == []

    cache = tmp_path / "hub"
    for name in ("whole", "mirrored", "cut-off", "cls"):
        (cache / f"models--team--{name}/snapshots/{COMMIT}/model.safetensors").touch()
    # `hf download` leaves a list of the commit's files, and no record of a 404.
    shutil.rmtree(cache / "models--team--whole/.no_exist")
    (cache / "models--team--whole/trees").mkdir()
    listed = {"format_version": 1, "files": {"config.json": {"size": 1, "blob_id": COMMIT}}}
    (cache / f"models--team--whole/trees/{COMMIT}.json").write_text(json.dumps(listed))
    offline = hub.run(PINNER, ["unknown", "cut-off", "mirrored", "cls", "whole"], HF_HUB_OFFLINE="1")
    assert all("HF_HUB_OFFLINE is set" in line for line in offline[:2])
    assert offline[2:4] == ["pinned {}", MODELS["cls"][1]]
    assert (offline[4] == "pinned {}") == hasattr(huggingface_hub, "get_cached_repo_tree")


def test_a_pinned_model_that_is_cached_loads_without_a_request(hub, tmp_path):
    single = Path(tiny_pin().id)
    shards = shutil.copytree(single, tmp_path / "shards", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModel.from_pretrained(single).save_pretrained(shards, max_shard_size="40KB")
    for name, folder in {"single": single, "shards": shards}.items():
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        hub.models[name] = {"model.safetensors": MIRRORED, "modules.json": MIRRORED, **files}
    assert hub.run(LOADER, ["single", "shards"]) == ["32"] * 4
    assert any("model-00002" in path for path in hub.asked)
    assert hub.asked[-1].endswith("/second")
