import os
import signal
import subprocess
import sys

import httpx
import pytest

from qtuning.errors import InputError
from qtuning.serving import server
from qtuning.serving.access import Access
from tests.streams import cli


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "qtuning.test", "localhost.qtuning.test"])
def test_any_address_but_loopback_wants_a_token_or_an_explicit_no(host):
    for blank in ("", " \n"):
        with pytest.raises(InputError, match="QTUNING_TOKEN"):
            Access.on(host, blank, anonymous=False)
    assert Access.on(host, "secret\n", anonymous=False) == Access("secret", local_only=False)
    assert Access.on(host, "", anonymous=True) == Access(None, local_only=False)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_no_token(host):
    assert Access.on(host, "", anonymous=False) == Access(None, local_only=True)


def test_the_command_refuses_before_it_listens(original, monkeypatch):
    monkeypatch.setattr(server, "listen", lambda *_: pytest.fail("It went on to listen."))
    for token, arguments, words in [
        ("", ["--host", "0.0.0.0"], "--allow-anonymous"),
        ("secret", ["--allow-anonymous"], "Drop one"),
        ("sécret", [], "printable ASCII"),
        ("", ["--at", "production"], "no revision or tag"),
    ]:
        monkeypatch.setenv("QTUNING_TOKEN", token)
        run = cli("-C", original, "serve", *arguments)
        assert (run.code, words in run.err) == (2, True), run.err


def test_a_port_that_is_taken_is_a_plain_error(original):
    with server.listen("127.0.0.1", 0) as taken:
        run = cli("-C", original, "serve", "--port", taken.getsockname()[1])
    assert (run.code, "Choose another --host or --port" in run.err) == (1, True)


def test_a_real_process_predicts_and_serves_without_prefect_or_dvc_and_stops_cleanly(stream, tmp_path):
    script = (
        "import sys; sys.modules.update(prefect=None, dvc=None); import qtuning.cli;"
        "qtuning.Stream(sys.argv[2]).predict('a', ['five']); qtuning.cli.main()"
    )
    command = [sys.executable, "-c", script, "-C", tmp_path / "writer", "serve", "--port", "0"]
    environment = os.environ | {"QTUNING_TOKEN": "secret"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Serving revision 4 at http://127.0.0.1:")
            with httpx.Client(base_url=line.split()[-1], timeout=30, trust_env=False) as http:
                body = {"items": [{"task": "a", "text": "five"}]}
                assert http.post("/v1/predict", json=body).status_code == 401
                reply = http.post("/v1/predict", json=body, headers={"Authorization": "Bearer secret"})
            assert reply.json()["results"] == stream.predict("a", ["five"])
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
        finally:
            process.kill()
