"""What all of our Prefect tasks have in common."""

from functools import partial
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from qtuning.errors import StoreUnavailableError


def _store_was_unavailable(_task: Any, _run: Any, state: State[Any]) -> bool:
    """The one failure that a retry can help."""
    return isinstance(state.data, StoreUnavailableError)


stage = partial(
    task,
    retries=3,
    retry_delay_seconds=[1, 4, 16],
    retry_condition_fn=_store_was_unavailable,
    # The store is the record and the cache. Prefect keeps no copy of anyone's rows.
    cache_policy=NO_CACHE,
    persist_result=False,
)


def one_at_a_time() -> TaskRunner[Any]:
    """The runner for one machine, where torch already keeps every core busy."""
    return ThreadPoolTaskRunner(max_workers=1)
