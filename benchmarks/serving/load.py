"""`qtuning serve` with 70 tasks and mixed traffic, against PEFT and the bare backbone, side by side in one run.

    python -m benchmarks.serving.load DATA [--stream FOLDER]

DATA holds lifelong70/. Each request is one test text of a random task. The server is a process of its own, on
loopback, and pays for HTTP. The others run in this process and do not. All have one thread, and take turns.
"""

import argparse
import asyncio
import json
import os
import platform
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import cycle, islice, takewhile
from pathlib import Path
from statistics import median, quantiles
from typing import Any, NamedTuple

import aiohttp
import httpx
import torch
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.common.data import Dataset
from benchmarks.common.tables import RESULTS
from benchmarks.serving.peers import Batch, contenders
from benchmarks.serving.stream import add, build, learn, read_tasks
from qtuning import Stream
from qtuning.environment import set_defaults
from qtuning.workspace.workspace import Workspace

CLIENTS = 32
SERVER = f"qtuning serve, {CLIENTS} clients"
ROUNDED = "the same with `engine=onnx-int8`"
FEW_TASKS = 10
PATIENCE_SECONDS = 60
LONG_TEXTS = 192
MOST_REQUESTS = 20_000


class Reply(NamedTuple):
    status: int
    seconds: float


class Server:
    def __init__(self, url: str) -> None:
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False)

    def load(self, requests: Iterable[tuple[str, str]], clients: int) -> list[Reply]:
        """Each client sends its next request as soon as it has its answer."""
        line, replies = iter(requests), []

        async def client(session: aiohttp.ClientSession) -> None:
            for task, text in line:
                started = time.perf_counter()
                async with session.post("/v1/predict", json={"items": [{"task": task, "text": text}]}) as response:
                    await response.read()
                replies.append(Reply(response.status, time.perf_counter() - started))

        async def run() -> None:
            async with aiohttp.ClientSession(self.url, timeout=aiohttp.ClientTimeout(PATIENCE_SECONDS)) as session:
                await asyncio.gather(*(client(session) for _ in range(clients)))

        asyncio.run(run())
        return replies

    def metric(self, name: str) -> float:
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return next(sample.value for family in families for sample in family.samples if sample.name == name)

    def seconds_until(self, revision: int) -> float:
        started = time.perf_counter()
        while self.http.get("/healthz").json()["revision"] != revision:
            if time.perf_counter() - started > PATIENCE_SECONDS:
                raise TimeoutError(f"The server did not reach revision {revision}.")
            time.sleep(0.05)
        return round(time.perf_counter() - started, 2)


@contextmanager
def serving(folder: Path) -> Iterator[Server]:
    command = [sys.executable, "-m", "qtuning", "-C", str(folder), "serve", "--port", "0"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "QTUNING_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield Server(process.stdout.readline().split()[-1])
        finally:
            process.terminate()


def latency(replies: list[Reply]) -> dict[str, float]:
    if failed := Counter(reply.status for reply in replies if reply.status != 200):
        raise RuntimeError(f"Requests failed: {dict(failed)}")
    cuts = quantiles((1000 * reply.seconds for reply in replies), n=100)
    return {"requests": len(replies), "p50_ms": round(cuts[49], 1), "p99_ms": round(cuts[98], 1)}


def throughput(server: Server, rounded: Server, folder: Path, rounds: list[Batch]) -> dict[str, Any]:
    """The first round warms every contender up, and does not count."""
    workspace = Workspace.open(folder)
    head = workspace.head()
    ready = (
        {task.task: load(head, task.snapshot) for task in head.live}
        for load in (workspace.answerer, workspace.responder)
    )
    others = contenders(*ready)
    rates, replies = defaultdict(list), defaultdict(list)
    for number, requests in enumerate(rounds):
        for name, one in {SERVER: server, ROUNDED: rounded}.items():
            started = time.perf_counter()
            answered = one.load(requests, CLIENTS)
            rates[name].append(len(requests) / (time.perf_counter() - started))
            replies[name] += answered if number else []
        for name, answer in others.items():
            # Those that go row by row are slow, and gain nothing from more rows.
            own = requests[: len(requests) // 4] if "switching" in name else requests
            started = time.perf_counter()
            for start in range(0, len(own), CLIENTS):
                answer(own[start : start + CLIENTS])
            rates[name].append(len(own) / (time.perf_counter() - started))
    table = {
        name: {
            "rows_per_second": round(median(own[1:]), 1),
            "server_over_this": round(median(a / b for a, b in zip(rates[SERVER][1:], own[1:], strict=True)), 2),
            "rounds": [round(rate, 1) for rate in own[1:]],
        }
        for name, own in rates.items()
    }
    mean_batch = server.metric("qtuning_batch_rows_sum") / server.metric("qtuning_batch_rows_count")
    latencies = {f"latency_{CLIENTS}": latency(replies[SERVER]), "latency_int8": latency(replies[ROUNDED])}
    return {"throughput": table, "mean_batch": round(mean_batch, 1), **latencies}


def fairness(server: Server, requests: Batch) -> dict[str, Any]:
    """Short requests beside one of many long texts, and the rows that are run after such a one's client has left."""
    task, long = requests[0][0], " ".join(text for _, text in requests)[:1000]
    body = {"items": [{"task": task, "text": long}] * LONG_TEXTS}
    longest = median(reply.seconds for reply in server.load([(task, long)] * 9, 1))
    with ThreadPoolExecutor(1) as pool:
        heavy = pool.submit(server.http.post, "/v1/predict", json=body, timeout=600)
        beside = latency(server.load(takewhile(lambda _: not heavy.done(), cycle(requests)), 1))
        heavy.result().raise_for_status()
    with suppress(httpx.ReadTimeout):
        server.http.post("/v1/predict", json=body, timeout=1)
    rows = server.metric("qtuning_batch_rows_sum")
    time.sleep(3)
    wasted = server.metric("qtuning_batch_rows_sum") - rows
    return {"longest_text_ms": round(1000 * longest, 1), "beside": beside, "rows_after_hanging_up": wasted}


def changes_under_load(server: Server, folder: Path, task: Dataset, requests: Batch) -> dict[str, Any]:
    stream, done = Stream(folder), threading.Event()
    before, deadline = stream.status().revision, time.monotonic() + 2 * PATIENCE_SECONDS
    line = takewhile(
        lambda _: not done.is_set() and time.monotonic() < deadline, islice(cycle(requests), MOST_REQUESTS)
    )

    def status() -> int:
        return server.http.post("/v1/predict", json={"items": [{"task": "newcomer", "text": "hello"}]}).status_code

    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(server.load, line, CLIENTS)
        try:
            add(folder, task, "newcomer")
            learn(folder)
            published = {"seconds": server.seconds_until(before + 1), "status": status()}
            stream.rollback(before)
            undone = {"seconds": server.seconds_until(before + 2), "status": status()}
            loaded_throughout = not load.done()
        finally:
            done.set()
    statuses = Counter(reply.status for reply in load.result())
    return {"published": published, "rolled_back": undone, "others": statuses, "loaded_throughout": loaded_throughout}


def measure(folder: Path, tasks: list[Dataset], rounds: int, size: int) -> dict[str, Any]:
    draw, texts = random.Random(0), {task.name: task.held_out["text"].to_pylist() for task in tasks}
    traffic = [(name, draw.choice(texts[name])) for name in draw.choices(list(texts), k=(rounds + 1) * size)]
    stream = Stream(folder)
    whole = stream.status().revision
    Stream(twin := shutil.copytree(folder, folder.with_name("int8"))).config({"engine": "onnx-int8"})
    stream.rollback(FEW_TASKS)
    with serving(folder) as server, serving(twin) as rounded:
        few = server.metric("process_resident_memory_bytes")
        server.seconds_until(stream.rollback(whole).revision)
        many = server.metric("process_resident_memory_bytes")
        return {
            "tasks": len(server.http.get("/v1/tasks").json()["tasks"]),
            "resident_mib": round(many / 2**20),
            "mib_per_added_task": round((many - few) / (len(tasks) - FEW_TASKS) / 2**20, 2),
            **throughput(
                server, rounded, folder, [traffic[start : start + size] for start in range(0, len(traffic), size)]
            ),
            "latency_1": latency(server.load(traffic[: 2 * size], 1)),
            "fairness": fairness(server, traffic),
            "changes": changes_under_load(server, folder, tasks[0], traffic),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--stream", type=Path, help="Keep the 70-task stream here, so that later runs need not train.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=192, help="In each round.")
    parser.add_argument("--results", type=Path, default=RESULTS / "serving.json")
    arguments = parser.parse_args()
    set_defaults()
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    tasks = read_tasks(arguments.data)
    with tempfile.TemporaryDirectory() as scratch:
        build(original := arguments.stream or Path(scratch) / "original", tasks)
        copy = shutil.copytree(original, Path(scratch) / "stream")
        results = measure(copy, tasks, arguments.rounds, arguments.requests)
    libraries = {name: version(name) for name in ("torch", "onnxruntime", "transformers", "peft", "fastapi", "uvicorn")}
    text = json.dumps({**results, "machine": platform.machine(), "cores": os.cpu_count(), **libraries})
    arguments.results.write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
