"""The public surface as nested dicts, in which an addition is a new key.

Run on a release, it writes that release's record, once: python -m tests.golden.surface FILE
"""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import get_args, get_type_hints

import httpx
import onnx
import typer
from pydantic import BaseModel

import qtuning
from qtuning.cli import app
from qtuning.settings import Machine, Settings
from qtuning.sklearn import QTuningClassifier
from qtuning.tasks.report import TaskReport
from tests.streams import SMALL, cli, drain, new_stream
from tests.tiny import tiny_generation, tiny_model, tiny_tags, tiny_task

STORY = [
    "init stream --model model " + " ".join(f"--set {key}={value}" for key, value in SMALL.items()),
    "config queue.eviction=fifo --reason why",
    "check labels.jsonl",
    "check labels.jsonl --rows",
    "add a labels.jsonl",
    "add writes targets.jsonl",
    "add b labels.jsonl --set seed=1",
    "add low targets.jsonl --set gate.min_score=1",
    "ingest",
    "predict a cat",
    "predict writes cat",
    "predict a --input labels.jsonl",
    "evaluate",
    "evaluate a --input labels.jsonl",
    "tag good 3",
    "status",
    "log --scores",
    "show 4",
    "show --task a",
    "diff 0 4",
    "verify --replay 2",
    "verify --expect 00000000",
    "report",
    "export a exported",
    "rollback 2 --dry-run",
    "rollback 3 --yes",
    "retry b",
    "discard b --yes",
    "forget a --yes",
    "clone stream/store copy",
    "add a missing.csv",
    "predict missing cat",
    "config missing=1",
    "rollback 99",
    "init other --model model --store labels.jsonl/inside",
]
ON_AN_ENCODER = [
    "relabel a animal pet --dry-run",
    "add a labels.jsonl --append --dry-run",
    "rows a",
    "review a --input labels.jsonl",
    "diff 1 3",
    "predict tags cat",
    "evaluate --transfer",
    "export a onnx --format onnx",
    "config engine=onnx-int8",
    "evaluate a",
    "rebuild new --dry-run",
    "retire tags --yes",
    "erase a --containing horse --yes",
    "rows a --at 1",
    "watch --once",
    "status",
    "verify",
]


def describe():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        runs = _runs()
        return {
            "python": {name: _class_or_function(getattr(qtuning, name)) for name in qtuning.__all__},
            "sklearn": _sklearn(),
            "commands": _command(typer.main.get_command(app)),
            "settings": {"scopes": _scopes(), **_model(Settings), **_model(Machine)},
            "runs": runs,
            "export": _export(),
            "server": _server(),
            "flows": _flows(),
        }


def _sklearn():
    own = ("__init__", "fit", "predict", "predict_proba")
    return {name: _function(getattr(QTuningClassifier, name)) for name in own}


def _class_or_function(value):
    if not inspect.isclass(value):
        return _function(value)
    if issubclass(value, Exception):
        return {"bases": {base.__name__: True for base in value.__mro__}}
    if issubclass(value, dict):
        return {"keys": dict.fromkeys(get_type_hints(value), True)}
    methods = {name: _function(member) for name, member in inspect.getmembers(value, callable) if name[0] != "_"}
    return {**_function(value), "methods": {} if dataclasses.is_dataclass(value) else methods}


def _function(function):
    """A keyword-only argument has no place. One that is added must have a default, so `required` never grows."""
    parameters = inspect.signature(function).parameters.values()
    return {
        "required": sorted(one.name for one in parameters if one.default is one.empty),
        "arguments": {
            one.name: {"place": None if one.kind is one.KEYWORD_ONLY else place, "default": _default(one)}
            for place, one in enumerate(parameters)
        },
        "returns": _returned(function),
    }


def _default(parameter):
    """Which model a new stream takes is a choice of each release."""
    plain = isinstance(parameter.default, str | int | float | None) and parameter.name != "model"
    return parameter.default if plain else "(some value)"


def _returned(function):
    """By annotation, with the fields of every model in it."""
    if inspect.isclass(function) or not function.__module__.startswith("qtuning.stream"):
        return {}
    hint = get_type_hints(function, localns={"TaskReport": TaskReport})["return"]
    models = [part for part in (hint, *get_args(hint)) if inspect.isclass(part) and issubclass(part, BaseModel)]
    return {"list": getattr(hint, "__origin__", None) is list, **(_model(models[0]) if models else {})}


def _model(model):
    schema = model.model_json_schema()
    return _schema(schema, schema.get("$defs", {}))


def _schema(schema, definitions):
    """Each field, type, choice and bound. Names of models, descriptions and defaults are no part of it."""
    if "$ref" in schema:
        return _schema(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    found = {f".{name}": _schema(field, definitions) for name, field in schema.get("properties", {}).items()}
    found |= {f"={choice}": True for choice in schema.get("enum", [schema["const"]] if "const" in schema else [])}
    found |= {f"is {schema['type']}": True} if "type" in schema else {}
    found |= {key: value for key, value in schema.items() if re.search("[mM](in|ax)imum", key)}
    for key in ("items", "additionalProperties"):
        found |= {key: _schema(schema[key], definitions)} if isinstance(schema.get(key), dict) else {}
    found |= {f"item {place}": _schema(item, definitions) for place, item in enumerate(schema.get("prefixItems", ()))}
    for choice in schema.get("anyOf", ()):
        found = _merged(found, _schema(choice, definitions))
    return found


def _command(command):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    options = {flag: one for one in command.params if one not in arguments for flag in one.opts}
    return {
        "required": sorted(flag for flag, one in options.items() if one.required),
        "required arguments": sum(one.required for one in arguments),
        "arguments": {str(place): {"count": one.nargs} for place, one in enumerate(arguments)},
        "options": {
            flag: {"switch": one.is_flag, "repeats": one.multiple, "default": str(one.default) * (flag != "--model")}
            for flag, one in options.items()
        },
        "commands": {name: _command(inner) for name, inner in getattr(command, "commands", {}).items()},
    }


def _runs():
    tiny_model("model", "gpt2")
    for name, table in (("labels", tiny_task()), ("targets", tiny_generation())):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    runs = {line: cli("-C", "stream", *line.split(), "--json") for line in STORY}
    stream = new_stream("encoder")
    for name, table in (("a", tiny_task(36, 1)), ("tags", tiny_tags())):
        stream.add(name, table)
    stream.add("a", tiny_task(36, 2), replace=True, settings={"gate.max_drop": 1})
    drain(stream)
    runs |= {f"encoder: {line}": cli("-C", "encoder", *line.split(), "--json") for line in ON_AN_ENCODER}
    return {
        line: {"exit status": run.code, "json": _shape([json.loads(text) for text in run.out.splitlines()])}
        for line, run in runs.items()
    }


def _scopes():
    return {line.split()[0]: line.split()[2] for line in cli("-C", "stream", "config").out.splitlines()[2:]}


def _shape(value):
    """The keys and the types of a JSON value. A list has all that any of its items has."""
    if isinstance(value, dict):
        return {f".{key}": _shape(item) for key, item in value.items()}
    if not isinstance(value, list):
        return {f"is {type(value).__name__}": True}
    items = {}
    for item in value:
        items = _merged(items, _shape(item))
    return {"items": items}


def _merged(first, second):
    shared = {
        key: _merged(first[key], second[key]) for key in first.keys() & second.keys() if isinstance(first[key], dict)
    }
    return first | second | shared


def _export():
    loaded, graph = qtuning.Export("exported"), onnx.load("onnx/model.onnx").graph
    return {
        "files": {path.name: True for path in Path("exported").iterdir()},
        "onnx": {
            "files": {path.name: True for path in Path("onnx").iterdir()},
            **{one.name: True for side in (graph.input, graph.output) for one in side},
        },
        "manifest": _shape(json.loads(Path("exported/qtuning.json").read_text())),
        "loaded": _shape({"task": loaded.task, "labels": list(loaded.labels), "answers": loaded.predict(["cat"])}),
    }


def _server():
    def items(*tasks):
        return {"items": [{"task": task, "text": "cat"} for task in tasks]}

    command = [sys.executable, "-m", "qtuning", "-C", "stream", "serve", "--port", "0", "--at", "good"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=60, trust_env=False) as http:
                replies = {path: http.get(path) for path in ("/", "/docs", "/v1/tasks", "/healthz", "/readyz")}
                asked = {"answers": items("a", "writes"), "no such task": items("missing"), "no items": items()}
                replies |= {name: http.post("/v1/predict", json=body) for name, body in asked.items()}
                document, metrics = http.get("/openapi.json").json(), http.get("/metrics").text
        finally:
            server.terminate()
    body = document["paths"]["/v1/predict"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    return {
        "routes": {
            f"{method} {path}": dict.fromkeys(route["responses"], True)
            for path, routes in document["paths"].items()
            for method, route in routes.items()
        },
        "question": {
            **_schema(body, {}),
            "required": [body["required"], body["properties"]["items"]["items"]["required"]],
        },
        "replies": {
            name: {"status": reply.status_code, **(_shape(reply.json()) if reply.text[0] == "{" else {})}
            for name, reply in replies.items()
        },
        "metrics": dict(re.findall(r"# TYPE (qtuning_\w+) (\w+)", metrics)),
    }


def _flows():
    """Deployments on users' servers name these entry points, and their automations these events."""
    from qtuning.flows import deployed, events

    flows = {name: flow for name, flow in vars(deployed).items() if type(flow).__name__ == "Flow"}
    return {
        "entry points": {name: {"name": flow.name, **_function(flow.fn)} for name, flow in flows.items()},
        "source": _model(deployed.Watched),
        "events": dict.fromkeys((events.ARRIVED, events.LEARNED, events.HELD, events.ROLLED_BACK), True),
        "resource": events.resource_id("s3://bucket/stream"),
    }


if __name__ == "__main__":
    with Path(sys.argv[1]).open("x") as file:
        file.write(json.dumps(describe(), indent=1, sort_keys=True) + "\n")
