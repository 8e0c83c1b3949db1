"""The socket and the HTTP server. Neither needs the model, so a port that is taken is found before it loads."""

import socket
from typing import Any

import uvicorn

from qtuning.errors import QTuningError

GRACE_SECONDS = 20
"""How long the requests under way may take after a signal to stop."""


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise QTuningError(f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port.") from error
    # asyncio does this only for sockets that it made. Without it a reply's body waits 40 ms for its head's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server(app: Any) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=GRACE_SECONDS)
    )
