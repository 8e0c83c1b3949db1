"""What `deploy` registers, and those flows run in this process against a real server, with the test as the worker."""

import itertools
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.events import Event
from prefect.flow_engine import run_flow
from prefect.flows import load_flow_from_entrypoint
from prefect.states import Crashed, Pending, Running, Scheduled

from qtuning.cli.schedule import job_variables
from qtuning.errors import TrainingError
from qtuning.flows import liveness, remote
from qtuning.flows.deployments import SLOTS
from qtuning.flows.internals import has_heartbeat, post_event
from qtuning.flows.run_marks import RunMarks
from qtuning.operations.ingest import stages
from qtuning.operations.ingest.attempts import ATTEMPTS
from tests.flows.processes import eventually
from tests.flows.server import NEVER, new_pool, runs_of
from tests.streams import answers, cli, new_stream, rows, teach, workspace_of


@pytest.fixture
def stream(tmp_path):
    return new_stream(tmp_path)


@pytest.fixture
def deploy(api, stream, tmp_path):
    def register(*options):
        result = cli("-C", tmp_path, "deploy", "--pool", new_pool(api), "--json", *options)
        assert result.code == 0, result.err
        return {made["name"].partition("/")[0].removeprefix("qtuning-"): made["id"] for made in result.json}

    return register


def work_on(api, run):
    """What a worker does with a run."""
    flow = load_flow_from_entrypoint(api.read_deployment(run.deployment_id).entrypoint)
    assert api.set_flow_run_state(run.id, Pending()).state.is_pending()
    return run_flow(flow, flow_run=api.read_flow_run(run.id), return_type="state")


def start(api, deployment, **parameters):
    return work_on(api, api.create_flow_run_from_deployment(deployment, parameters=parameters))


def leave_running(api, run):
    """What a worker that is killed leaves behind."""
    api.set_flow_run_state(run.id, Pending())
    assert api.set_flow_run_state(run.id, Running()).state.is_running()
    return run


@pytest.fixture
def trainer(api, monkeypatch):
    """Stands in for the training pool's worker, when the scheduler starts to wait. It may be given other ways."""
    worker = SimpleNamespace(handle=lambda run: work_on(api, run), runs=[])

    def wait_for(run_id, real=remote._wait_for):
        worker.runs.append(run := api.read_flow_run(run_id))
        worker.handle(run)
        return real(run_id)

    monkeypatch.setattr(remote, "_wait_for", wait_for)
    monkeypatch.setattr(liveness, "POLL_SECONDS", 0.05)
    return worker


def test_deploy_registers_the_flows_and_add_starts_a_run(api, stream, deploy, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    deploy("--every", "1d", "--job-variable", "env.OLD=1")
    gpu = new_pool(api)
    made = deploy(
        *("--cron", NEVER, "--gpu-pool", gpu, "--set", "device=cuda"),
        *("--job-variable", "env.A=1", "--gpu-job-variable", "env.B=2", "--gpu-job-variable", "stream_output=false"),
    )
    ingest, train, rollback, verify = (api.read_deployment(made[n]) for n in ("ingest", "train", "rollback", "verify"))
    assert [each.schedule.cron for each in ingest.schedules] == [NEVER]
    assert ingest.work_pool_name == rollback.work_pool_name == verify.work_pool_name != train.work_pool_name == gpu
    shared = {"A": "1", "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}
    assert ingest.job_variables == {"env": shared}
    assert train.job_variables == {"env": shared | {"B": "2"}, "stream_output": False}
    assert (ingest.parameters["machine"], train.parameters["machine"]) == ({}, {"device": "cuda"})
    assert "hunter2" not in ingest.model_dump_json() + train.model_dump_json()

    seeds = itertools.count()

    def added_and_started():
        stream.add("task", rows(next(seeds)), replace=True)  # The server takes a moment to load a new automation.
        return [run for run in runs_of(ingest.id, "SCHEDULED") if not run.auto_scheduled]

    assert eventually(added_and_started, 60, pause=1)[0].parameters["store"] == stream.status().store


def test_deploy_names_what_it_lacks(api, stream, tmp_path):
    for options, cause in (
        (["--pool", "nowhere"], "no work pool 'nowhere'"),
        (["--pool", "any", "--gpu-job-variable", "a=b"], "--gpu-pool"),
        (["--pool", "any", "--set", "queue.size=3"], "belongs to the whole stream"),
        (["--pool", "any", "--job-variable", "env=1"], "env.NAME=VALUE"),
    ):
        result = cli("-C", tmp_path, "deploy", *options)
        assert (result.code, cause in result.err) == (2, True)


def test_deploy_needs_a_server(stream, tmp_path):
    result = cli("-C", tmp_path, "deploy", "--pool", "any")
    assert (result.code, "Set PREFECT_API_URL" in result.err) == (2, True)


def test_job_variables_keep_their_types():
    given = ["image=repo/qtuning:1.0", "gpus=1", 'labels={"team": "ml"}', 'env={"A": "a"}', "env.B=2"]
    expected = {"image": "repo/qtuning:1.0", "gpus": 1, "labels": {"team": "ml"}, "env": {"A": "a", "B": "2"}}
    assert job_variables(given) == expected


def test_a_remote_job_learns_the_same_prompt_and_survives_its_worker(
    api, stream, deploy, trainer, monkeypatch, tmp_path_factory
):
    local = new_stream(tmp_path_factory.mktemp("local"))
    teach(local, "task")
    stream.add("task", rows(sum(b"task")))
    made = deploy("--cron", NEVER, "--gpu-pool", new_pool(api))
    monkeypatch.setattr(liveness, "silence_seconds", lambda: 0.2)

    def die_at_first(run):
        if len(trainer.runs) > 1:
            return work_on(api, run)
        api.update_flow_run(run.id, tags=[RunMarks(workspace_of(stream)).tag("train-1")])
        return leave_running(api, run)

    trainer.handle = die_at_first
    assert start(api, made["ingest"]).message == "Learned task."
    assert [api.read_flow_run(run.id).state.name for run in trainer.runs] == ["Crashed", "Completed"]
    assert stream.status().queue == local.status().queue
    assert answers(stream, "task") == answers(local, "task")


@pytest.mark.parametrize(
    ("error", "jobs", "reason"),
    [(MemoryError(), ATTEMPTS, "died 3 times"), (TrainingError("The loss is NaN."), 1, "The loss is NaN.")],
)
def test_an_arrival_that_its_jobs_cannot_train_is_held(api, stream, deploy, trainer, monkeypatch, error, jobs, reason):
    def train(*_, **__):
        raise error

    stream.add("task", rows())
    made = deploy("--cron", NEVER, "--gpu-pool", new_pool(api))
    with monkeypatch.context() as patch:
        patch.setattr(stages, "train", train)
        assert start(api, made["ingest"]).name == "Held"
    assert len(trainer.runs) == jobs
    assert reason in stream.status().held_reasons["task"]
    stream.retry("task")
    assert start(api, made["ingest"]).message == "Learned task."


def test_a_fault_of_the_training_pool_holds_nothing(api, stream, deploy, trainer):
    stream.add("task", rows())
    made = deploy("--cron", NEVER, "--gpu-pool", new_pool(api), "--set", "device=cuda:99")
    state = start(api, made["ingest"])
    assert (state.name, "GPUs here. Set device=auto" in state.message) == ("Failed", True)
    trainer.handle = lambda run: api.set_flow_run_state(run.id, Crashed(message="No such image."))
    assert start(api, made["ingest"]).message.endswith("so it still waits. No such image.")
    assert stream.status().pending == ["task"]


def test_a_job_that_outlived_its_scheduler_is_not_repeated(api, stream, deploy, trainer):
    stream.add("task", rows())
    made = deploy("--cron", NEVER, "--gpu-pool", new_pool(api))
    orphan = api.create_flow_run_from_deployment(made["train"], parameters={"revision": 0, "arrival": 1})
    assert start(api, made["ingest"]).message == "Learned task."
    assert [run.id for run in trainer.runs] == [orphan.id]


def test_runs_do_not_pile_up_and_dead_ones_give_up_their_slots(api, deploy, monkeypatch):
    ingest = deploy("--cron", NEVER)["ingest"]
    ahead = [leave_running(api, api.create_flow_run_from_deployment(ingest)) for _ in range(2)]
    assert start(api, ingest).name == "Skipped"

    # Both runs are silent, as after a restart of the server. The second then sends a heartbeat, and later dies too.
    clock, pauses = [time.time() + 3600], []

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 1:
            beat = datetime.now(UTC)
            resource = {"prefect.resource.id": f"prefect.flow-run.{ahead[1].id}"}
            post_event(api, Event(event="prefect.flow-run.heartbeat", resource=resource, occurred=beat))
            eventually(lambda: has_heartbeat(api, str(ahead[1].id), beat), 60)
            clock[0] = beat.timestamp() + seconds - 0.001
        else:
            assert [api.read_flow_run(run.id).state.name for run in ahead] == ["Crashed", "Running"]
            clock[0] += 3600

    monkeypatch.setattr(liveness, "time", SimpleNamespace(time=lambda: clock[0], sleep=sleep))
    assert start(api, ingest).message == "Nothing waits."
    assert pauses == [liveness.silence_seconds(), liveness.POLL_SECONDS, liveness.silence_seconds()]
    assert all(api.read_flow_run(run.id).state.is_crashed() for run in ahead)


def test_deploying_again_swaps_an_earlier_release_s_lease_for_a_limit_on_the_queue(api, stream, tmp_path):
    command = ("-C", tmp_path, "deploy", "--pool", new_pool(api), "--cron", NEVER, "--json")
    ingest = cli(*command).json[0]["id"]
    api.update_deployment(ingest, DeploymentUpdate(concurrency_limit=3))
    assert api.read_deployment(ingest).global_concurrency_limit
    cli(*command)
    deployment = api.read_deployment(ingest)
    assert deployment.global_concurrency_limit is None
    assert api.read_work_queue(deployment.work_queue_id).concurrency_limit == SLOTS


def test_of_the_ticks_that_are_late_one_is_kept(api, deploy):
    ingest = deploy("--cron", NEVER)["ingest"]
    times = [datetime.now(UTC) + timedelta(minutes=minutes) for minutes in (-3, -2, -1, 60)]
    ticks = [api.create_flow_run_from_deployment(ingest, state=Scheduled(scheduled_time=time)).id for time in times]
    liveness.drop_late_ticks(ingest)
    assert {run.id for run in runs_of(ingest, "SCHEDULED") if not run.auto_scheduled} == {ticks[0], ticks[3]}


def test_an_operator_rolls_back_and_verifies(api, stream, deploy, tmp_path):
    teach(stream, "first", "second")
    stream.tag("good", 1)
    made = deploy("--cron", NEVER)
    assert "no revision or tag 'bad'" in start(api, made["rollback"], revision="bad").message
    state = start(api, made["rollback"], revision="good", reason="A bad batch.")
    entry = stream.log()[-1]
    assert (entry.kind, entry.reason, entry.flow_run) == (
        "rollback",
        "A bad batch.",
        str(state.state_details.flow_run_id),
    )
    assert stream.status().tasks == ["first"]
    assert start(api, made["verify"]).is_completed()
    (tmp_path / "store/log/00000001.json").write_text("damaged")
    assert start(api, made["verify"]).name == "Damaged"


def test_a_source_that_is_gone_fails_the_run_after_the_inbox_is_drained(api, stream, deploy, tmp_path):
    stream.add("task", rows())
    state = start(api, deploy("--cron", NEVER, "--source", tmp_path / "gone")["ingest"])
    assert state.is_failed()
    assert state.message.startswith(f"Learned task. The source {tmp_path / 'gone'} is not a folder.")


def test_a_tick_with_nothing_to_do_imports_no_model(api, stream, tmp_path):
    (tmp_path / "drop").mkdir()
    script = (
        "import sys; from qtuning.flows.deployed import ingest\n"
        "state = ingest(sys.argv[1], {'location': sys.argv[2]}, return_state=True)\n"
        "print(state.message, {'torch', 'transformers', 'dvc'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, stream.status().store, tmp_path / "drop"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "Nothing waits. set()\n"
