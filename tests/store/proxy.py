"""A loopback proxy in front of the test's S3 server, which misbehaves as told."""

import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CODES = {403: "AccessDenied", 409: "ConditionalRequestConflict", 500: "InternalError", 503: "SlowDown"}


@contextmanager
def faulty_proxy(endpoint, fault):
    """`fault(method, path)` gives a status to answer with, or one with a code and a message; "lose the reply",
    "ignore conditions", or None.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            told = fault(self.command, self.path)
            if isinstance(told, tuple):
                return self.reply(
                    told[0], [], "<Error><Code>{}</Code><Message>{}</Message></Error>".format(*told[1:]).encode()
                )
            if told in CODES:
                return self.reply(told, [], f"<Error><Code>{CODES[told]}</Code></Error>".encode())
            upstream = HTTPConnection(endpoint.removeprefix("http://"))
            upstream.request(
                self.command, self.path, body, {k: v for k, v in self.headers.items() if k.lower() != "expect"}
            )
            answer = upstream.getresponse()
            content = answer.read()
            upstream.close()
            if told == "lose the reply":
                self.close_connection = True
                return None
            if told == "ignore conditions" and answer.status == 412:
                return self.reply(200, [], b"")
            return self.reply(answer.status, answer.getheaders(), content)

        def reply(self, status, headers, content):
            self.send_response_only(status)
            kept = {name.title(): value for name, value in headers if name.lower() != "transfer-encoding"}
            for name, value in {"Content-Length": str(len(content)), **kept}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_PUT = do_DELETE = do_HEAD = relay

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
