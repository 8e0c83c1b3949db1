"""The Hub's refusals, from a stand-in on loopback. Its client reads the address at import, in a new process."""

import hashlib
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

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
ABSENT = (404, "EntryNotFound")
MODELS = {
    "whole": ({}, "pinned {}"),
    "sharded": ({"model.safetensors": ABSENT}, "pinned {}"),
    "mirrored": ({"model.safetensors": (404, ""), "modules.json": (404, "")}, "pinned {}"),
    "unmirrored": ({"config.json": (404, "")}, "has no such model"),
    "pickled": ({"model.safetensors": ABSENT, "model.safetensors.index.json": ABSENT}, "has no safetensors weights"),
    "slow": ({"tokenizer.json": ABSENT}, "has no tokenizer.json. Load its tokenizer"),
    "gated": ({"config.json": (403, "GatedRepo")}, "is gated. Accept its terms"),
    "busy": ({"config.json": (429, "")}, "limiting requests (429)"),
    "busy-later": ({"modules.json": (429, "")}, "limiting requests (429)"),
    "unknown": ({"config.json": (401, "RepoNotFound")}, "has no such model"),
}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        _, _, model, *_, name = self.path.split("/")
        status, code = ({"modules.json": ABSENT} | MODELS[model][0]).get(name, (200, ""))
        body = json.dumps({"model_type": "bert"}).encode()
        self.send_response(status)
        headers = {
            "X-Error-Code": code,
            "X-Repo-Commit": "a" * 40,
            "ETag": f'"{hashlib.sha1(body).hexdigest()}"',
            "Content-Length": len(body),
        }
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_GET = do_HEAD = answer

    def log_message(self, *_):
        pass


def test_each_refusal_gets_its_own_advice_when_the_stream_starts(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        Thread(target=hub.serve_forever, daemon=True).start()
        own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        own |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}

        def pin(names, **more):
            command = [sys.executable, "-c", PINNER, *(f"team/{name}" for name in names)]
            return subprocess.check_output(command, env=own | more, text=True).splitlines()

        lines, (offline,) = pin(MODELS), pin(["unknown"], HF_HUB_OFFLINE="1")
        hub.shutdown()
    assert [line for line, (_, advice) in zip(lines, MODELS.values(), strict=True) if advice not in line] == []
    assert "HF_HUB_OFFLINE is set" in offline
