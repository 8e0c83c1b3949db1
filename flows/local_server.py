"""A Prefect server on loopback, for a user who has none. It has a password, since other users can reach loopback.

Prefect's own temporary server shares one database among all of a user's runs, and outlives a parent that is killed.
This one stops when the pipe from its parent closes, however the parent ends.
"""

import asyncio
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.request import getproxies

from qtuning.atomic import replacing, write_whole
from qtuning.environment import collect_less
from qtuning.flows.internals import migrate_database, server_app
from qtuning.scratch import scratch_folder
from qtuning.workspace.permissions import close_folder
from qtuning.workspace.traces import PREFECT_PASSWORD, remove_unprotected_runs

_OFF_FOR_SCRATCH = ("PREFECT_SERVER_UI_ENABLED", "PREFECT_SERVER_DATABASE_MIGRATE_ON_START")
_ANALYTICS = "PREFECT_SERVER_ANALYTICS_ENABLED"
RUNS_KEPT_SECONDS = 30 * 24 * 3600


@contextmanager
def local_server(
    home: Path | None = None, port: int = 0, errors: deque[str] | None = None
) -> Iterator[tuple[str, str]]:
    """Yields the API's URL and password at once. The socket already listens, so an early request waits for the server.

    With a `home` for its database it is a whole server, with schedules and the UI. Without one it is a scratch
    server: an API whose database ends with it. `errors` gets the lines that it writes to stderr.
    """
    _pass_proxies_by()
    password = _kept_password(home) if home else _new_password()
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_") or k == _ANALYTICS}
    environment["PREFECT_SERVER_API_AUTH_STRING"] = password
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with socket.create_server(("127.0.0.1", port)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno()), address, str(home or "")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            pass_fds=[listener.fileno()],
            process_group=0,  # Ctrl-C is for the parent, which still needs the server to end its run.
            env=environment,
        )
    assert server.stdin and server.stderr
    lines = deque[str](maxlen=1) if errors is None else errors
    reader = threading.Thread(target=_keep_lines, args=[server.stderr, lines], daemon=True)
    reader.start()
    try:
        yield f"{address}/api", password
    finally:
        server.stdin.close()
        server.wait()
        reader.join()
        server.stderr.close()


def _new_password() -> str:
    """A new credential, in the form USER:PASSWORD that Prefect expects."""
    return f"qtuning:{secrets.token_urlsafe(24)}"


def _kept_password(home: Path) -> str:
    """Reads the password in `home`, or makes one. Only its owner may read it, so a teammate's `watch` replaces it."""
    close_folder(home)
    remove_unprotected_runs(home)
    path = home / PREFECT_PASSWORD
    with suppress(FileNotFoundError, PermissionError):
        if password := path.read_text().strip():
            return password
    write_whole(path, f"{(password := _new_password())}\n".encode(), mode=0o600)
    return password


def _keep_lines(pipe: Iterable[str], lines: deque[str]) -> None:
    for line in pipe:
        lines.append(line)


def _pass_proxies_by() -> None:
    """Adds loopback to `no_proxy`, since Prefect's clients would otherwise send it to the user's proxy."""
    if (proxies := getproxies()).keys() - {"no"} and proxies.get("no") != "*":
        hosts = dict.fromkeys([*filter(None, proxies.get("no", "").split(",")), "127.0.0.1"])
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)


def _settings(address: str, scratch: bool) -> dict[str, str]:
    from platformdirs import user_cache_path

    return {
        "PREFECT_HOME": ".",  # Prefect would read a ? or a $ in a path as part of a URL or a template.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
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

    if not Path("prefect.db").exists():
        await _make_database(Path("prefect.db"))
    # The lifespan only starts background workers, which a scratch server has no work for.
    config = uvicorn.Config(server_app(scratch), log_level="error", lifespan="off" if scratch else "on")
    await uvicorn.Server(config).serve([socket.socket(fileno=descriptor)])


async def _make_database(path: Path) -> None:
    """Makes an empty Prefect database. Its migrations take half of a cold start, so the result is cached by version."""
    import prefect
    from platformdirs import user_cache_path

    blank = user_cache_path("qtuning") / f"prefect-{prefect.__version__}.db"
    with suppress(OSError, sqlite3.Error):
        _copy_database(blank, path)
        return
    await migrate_database()
    with suppress(OSError, sqlite3.Error):
        blank.parent.mkdir(parents=True, exist_ok=True)
        _copy_database(path, blank)


def _copy_database(source: Path, target: Path) -> None:
    """Copies a Prefect database. It raises, and writes nothing, if the source is missing, empty or damaged."""
    with (
        closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as database,
        replacing(target) as draft,
    ):
        database.execute("SELECT * FROM alembic_version")
        database.execute("VACUUM INTO ?", [str(draft)])


def _main(descriptor: int, address: str, kept: str) -> None:
    with nullcontext(kept) if kept else scratch_folder() as home:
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
    collect_less()
    _main(int(sys.argv[1]), *sys.argv[2:])
