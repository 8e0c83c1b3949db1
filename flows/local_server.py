"""A Prefect server on loopback, for a user who has none.

Prefect's own temporary server shares one database among all of a user's runs, and outlives a parent that is killed.
This one stops when the pipe from its parent closes, however the parent ends.
"""

import asyncio
import gc
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

_OFF_FOR_SCRATCH = ("PREFECT_SERVER_UI_ENABLED", "PREFECT_SERVER_DATABASE_MIGRATE_ON_START")
_ANALYTICS = "PREFECT_SERVER_ANALYTICS_ENABLED"
RUNS_KEPT_SECONDS = 30 * 24 * 3600


@contextmanager
def local_server(home: Path | None = None, port: int = 0) -> Iterator[str]:
    """Gives the API's URL at once. The socket already listens, so an early request waits for the server.

    With a `home` for its database it is a whole server, with schedules and the UI. Without one it is a scratch
    server: an API whose database ends with it.
    """
    with socket.create_server(("127.0.0.1", port)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(listener.fileno()), address, str(home or "")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            process_group=0,  # Ctrl-C is for the parent, which still needs the server to end its run.
            env={k: v for k, v in os.environ.items() if not k.startswith("PREFECT_") or k == _ANALYTICS},
        )
    with server:
        yield f"{address}/api"


def _settings(address: str, home: str, scratch: bool) -> dict[str, str]:
    from platformdirs import user_cache_path

    return {
        "PREFECT_HOME": home,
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


async def _serve(descriptor: int, scratch: bool) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    if not Path("prefect.db").exists():
        await _make_database(Path("prefect.db"))
    # Nobody reads a scratch server's records, and the services that write them take a fifth of a core from training.
    config = uvicorn.Config(create_app(ephemeral=scratch, webserver_only=scratch, final=True), log_level="critical")
    await uvicorn.Server(config).serve([socket.socket(fileno=descriptor)])


async def _make_database(path: Path) -> None:
    """Prefect's migrations take half of a cold start, so their empty result is cached for each of its versions."""
    import prefect
    from platformdirs import user_cache_path
    from prefect.server.database import provide_database_interface

    blank = user_cache_path("qtuning") / f"prefect-{prefect.__version__}.db"
    with suppress(OSError, sqlite3.Error):
        _copy_database(blank, path)
        return
    await provide_database_interface().create_db()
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
        os.environ.update(_settings(address, home, scratch=not kept))
        ended = threading.Event()
        for work in (lambda: asyncio.run(_serve(descriptor, scratch=not kept)), sys.stdin.read):
            threading.Thread(target=_run_then, args=[work, ended.set], daemon=True).start()
        ended.wait()
    os._exit(0)


def _run_then(work: Callable[[], object], then: Callable[[], None]) -> None:
    try:
        work()
    finally:
        then()


if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 20)  # As `collect_less`, without importing qtuning.
    _main(int(sys.argv[1]), *sys.argv[2:])
