import pytest

from tests.flows.processes import Processes


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The URL and the password of a whole Prefect server, with its scheduler and its automations."""
    import httpx

    from qtuning.flows.internals import deliver_events
    from qtuning.flows.local_server import local_server

    with local_server(tmp_path_factory.mktemp("server")) as (url, password):
        httpx.get(f"{url}/health", timeout=300).raise_for_status()
        yield url, password
        deliver_events()


@pytest.fixture
def api(prefect_server, monkeypatch):
    """A client of that server, which this process and its children are set to use."""
    from prefect import get_client, settings

    url, password = prefect_server
    monkeypatch.setenv("PREFECT_API_URL", url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", password)
    changes = {
        settings.PREFECT_API_URL: url,
        settings.PREFECT_API_AUTH_STRING: password,
        settings.PREFECT_LOGGING_TO_API_ENABLED: False,
    }
    with settings.temporary_settings(changes), get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    started.kill_all()
