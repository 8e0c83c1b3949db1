"""Questions to the tests' Prefect server."""

import uuid

from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker

from qtuning.flows.events import resource_id
from qtuning.flows.liveness import find_runs

NEVER = "0 0 29 2 *"
"""A schedule that adds no run to a test."""


def new_pool(api):
    pool = WorkPoolCreate(
        name=uuid.uuid4().hex, type="process", base_job_template=ProcessWorker.get_default_base_job_template()
    )
    return api.create_work_pool(pool).name


def runs_of(deployment, *states):
    return find_runs(*states, deployment_id={"any_": [deployment]})


def events_of(api, store):
    """Our events about one stream, oldest first."""
    wanted = {"event": {"prefix": ["qtuning."]}, "resource": {"id": [resource_id(store)]}, "order": "ASC"}
    return api.request("POST", "/events/filter", json={"filter": wanted}).json()["events"]
