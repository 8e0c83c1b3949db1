"""A Prefect server on loopback, for a user who has none.

Prefect's own temporary server shares one database among all of a user's runs, and outlives a parent that is killed.
This one stops when the pipe from its parent closes, however the parent ends.
"""

import asyncio
import gc
import os
import runpy
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import traceback
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.request import getproxies

_OFF_FOR_SCRATCH = ("PREFECT_SERVER_UI_ENABLED", "PREFECT_SERVER_DATABASE_MIGRATE_ON_START")
_ANALYTICS = "PREFECT_SERVER_ANALYTICS_ENABLED"
RUNS_KEPT_SECONDS = 30 * 24 * 3600


@contextmanager
def local_server(home: Path | None = None, port: int = 0, errors: deque[str] | None = None) -> Iterator[str]:
    """Gives the API's URL at once. The socket already listens, so an early request waits for the server.

    With a `home` for its database it is a whole server, with schedules and the UI. Without one it is a scratch
    server: an API whose database ends with it. `errors` gets the lines that it writes to stderr.
    """
    _pass_proxies_by()
    with socket.create_server(("127.0.0.1", port)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(listener.fileno()), address, str(home or "")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            pass_fds=[listener.fileno()],
            process_group=0,  # Ctrl-C is for the parent, which still needs the server to end its run.
            env={k: v for k, v in os.environ.items() if not k.startswith("PREFECT_") or k == _ANALYTICS},
        )
    assert server.stdin and server.stderr
    lines = deque[str](maxlen=1) if errors is None else errors
    reader = threading.Thread(target=_keep_lines, args=[server.stderr, lines], daemon=True)
    reader.start()
    try:
        yield f"{address}/api"
    finally:
        server.stdin.close()
        server.wait()
        reader.join()
        server.stderr.close()


def _keep_lines(pipe: Iterable[str], lines: deque[str]) -> None:
    for line in pipe:
        lines.append(line)


def _pass_proxies_by() -> None:
    """Prefect's clients take a proxy from the environment alone, and would ask it for loopback too."""
    if (proxies := getproxies()).keys() - {"no"} and proxies.get("no") != "*":
        hosts = dict.fromkeys([*filter(None, proxies.get("no", "").split(",")), "127.0.0.1"])
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)


def _settings(address: str, scratch: bool) -> dict[str, str]:
    from platformdirs import user_cache_path

    return {
        "PREFECT_HOME": ".",  # Prefect would read a ? or a $ in a path as part of a URL or a template.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        # The API asks for no password, so the pages of other sites must not be able to call it.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(user_cache_path("qtuning") / "prefect-ui"),
        # Late ticks are dropped. To mark them first would only compete for SQLite's one write lock.
        "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "false",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "true",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": str(RUNS_KEPT_SECONDS),
        **dict.fromkeys(_OFF_FOR_SCRATCH if scratch else (), "false"),
    }


def _internal(name: str) -> Any:
    return runpy.run_path(str(Path(__file__).with_name("internals.py")))[name]


async def _serve(descriptor: int, scratch: bool) -> None:
    import uvicorn

    if not Path("prefect.db").exists():
        await _make_database(Path("prefect.db"))
    config = uvicorn.Config(_internal("server_app")(scratch), log_level="error")
    await uvicorn.Server(config).serve([socket.socket(fileno=descriptor)])


async def _make_database(path: Path) -> None:
    """Prefect's migrations take half of a cold start, so their empty result is cached for each of its versions."""
    import prefect
    from platformdirs import user_cache_path

    blank = user_cache_path("qtuning") / f"prefect-{prefect.__version__}.db"
    with suppress(OSError, sqlite3.Error):
        _copy_database(blank, path)
        return
    await _internal("migrate_database")()
    with suppress(OSError, sqlite3.Error):
        blank.parent.mkdir(parents=True, exist_ok=True)
        _copy_database(path, blank)


def _copy_database(source: Path, target: Path) -> None:
    """The target is whole or absent, and a source that is missing, empty or damaged is an error."""
    draft = target.with_name(f"{target.name}.{uuid.uuid4().hex}")
    with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("SELECT * FROM alembic_version")
        database.execute("VACUUM INTO ?", [str(draft)])
    draft.replace(target)


def _main(descriptor: int, address: str, kept: str) -> None:
    with (
        nullcontext(kept)
        if kept
        else tempfile.TemporaryDirectory(prefix="qtuning-prefect-", ignore_cleanup_errors=True) as home
    ):
        Path(home).mkdir(parents=True, exist_ok=True)
        os.chdir(home)  # Prefect also reads settings from files in the working folder.
        os.environ.update(_settings(address, scratch=not kept))
        ended = threading.Event()
        for work in (lambda: asyncio.run(_serve(descriptor, scratch=not kept)), sys.stdin.read):
            threading.Thread(target=_run_then, args=[work, ended.set], daemon=True).start()
        ended.wait()
    os._exit(0)


def _run_then(work: Callable[[], object], then: Callable[[], None]) -> None:
    try:
        work()
    except Exception:
        traceback.print_exc()  # Before the process is told to end.
    finally:
        then()


if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 20)  # As `collect_less`, without importing qtuning.
    _main(int(sys.argv[1]), *sys.argv[2:])
