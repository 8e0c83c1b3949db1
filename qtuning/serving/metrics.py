"""What Prometheus scrapes. docs/serving.md lists the names."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from qtuning.serving.follower import Follower


class Metrics:
    def __init__(self, follower: Follower, waiting: Callable[[], int], tokens: Callable[[], int]) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("qtuning_requests", "Requests to /v1/predict.", ["status"], registry=own)
        self.rows = Counter("qtuning_rows", "Rows answered.", ["task"], registry=own)
        self.seconds = Histogram("qtuning_request_seconds", "Time to answer a request.", registry=own)
        self.batches = Histogram(
            "qtuning_batch_rows", "Rows in each batch.", buckets=(1, 2, 4, 8, 16, 32, 64, 128), registry=own
        )
        gauges: list[tuple[str, str, Callable[[], float]]] = [
            ("waiting_rows", "Rows of the requests that are being answered.", waiting),
            ("waiting_tokens", "Their tokens.", tokens),
            ("cached_prompts", "Snapshots that are ready on the backbone.", lambda: len(follower.engine.ready)),
            ("revision", "The revision that answers by default.", lambda: follower.served.current.number),
            ("store_ok", "1 while the store answers and is intact.", lambda: follower.health().store == "ok"),
        ]
        for name, meaning, read in gauges:
            Gauge(f"qtuning_{name}", meaning, registry=own).set_function(read)
