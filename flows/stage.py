"""What all of our Prefect tasks have in common."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import State, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from qtuning.errors import StoreUnavailableError
from qtuning.flows.redaction import Redacted, redacting, restoring

P = ParamSpec("P")
T = TypeVar("T")


def stage(name: str, run_name: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Decorates a function or method so that each call is a Prefect task run. The caller gets its exceptions."""
    return lambda work: restoring(as_task(work, name, run_name))


def as_task(work: Callable[P, T], name: str, run_name: Any) -> Task[P, T]:
    """A Prefect task that is retried while the store does not answer, and that raises only `Redacted`."""
    return task(
        name=name,
        task_run_name=run_name,
        retries=3,
        retry_delay_seconds=[1, 4, 16],
        retry_condition_fn=_store_was_unavailable,
        # Whatever the user's settings say, Prefect keeps no result and nothing that is printed.
        cache_policy=NO_CACHE,
        persist_result=False,
        log_prints=False,
    )(redacting(work))


def one_at_a_time() -> TaskRunner[Any]:
    """The task runner for one machine, where torch already keeps every core busy."""
    return ThreadPoolTaskRunner(max_workers=1)


def _store_was_unavailable(_task: Any, _run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, Redacted) and isinstance(state.data.original, StoreUnavailableError)
