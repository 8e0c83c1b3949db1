"""Keeps erased rows out of later arrivals. The store has a salted fingerprint of each, and never its text."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from qtuning.store.encoding import canonical, sha256
from qtuning.store.ledger import Chunks
from qtuning.store.revision import Revision
from qtuning.store.schema import REBUILT, Exclusion
from qtuning.tasks.data import TaskData
from qtuning.tasks.twins import plain_form

TEXTS = ("text", "text_pair")


def identity(row: Mapping[str, Any], *, with_truth: bool) -> bytes:
    """What a row is recognised by, whatever its case, spacing and Unicode form.

    That is its texts. Where only its label or target had to be erased, it is the whole row, so that the same text may
    still come with another.
    """
    texts = [plain_form(row.get(column, "")) for column in TEXTS]
    truths = [plain_form(str(value)) for column, value in row.items() if with_truth and column not in TEXTS]
    return canonical([*texts, *truths])


def with_exclusion(head: Revision, task: str | None, whole_task: bool, identities: Iterable[bytes]) -> Chunks:
    """The ledger of exclusions with one more. A stream keeps its first salt, so that a row is hashed once."""
    salt = next((exclusion.salt for exclusion in head.excluded.values()), secrets.token_hex(16))
    if not (fingerprints := sorted({_fingerprint(salt, one) for one in identities})):
        return head.state.excluded
    exclusion = Exclusion(task=task, whole_task=whole_task, salt=salt, fingerprints=tuple(fingerprints))
    return head.excluded.with_changes({sha256(canonical(exclusion.model_dump(mode="json")))[:16]: exclusion})


def erased_test(
    head: Revision, task: str | None, *, lifting: bool = False
) -> Callable[[Mapping[str, Any]], bool] | None:
    """The test for whether a row of this task was erased, or None if no erasure covers the task.

    A task of None stands for any task. With `lifting`, erasures of the whole task do not count.
    """
    by_salt: defaultdict[str, set[str]] = defaultdict(set)
    for exclusion in head.excluded.values():
        if (task is None or exclusion.task in (None, task)) and not (lifting and exclusion.whole_task):
            by_salt[exclusion.salt].update(exclusion.fingerprints)

    def is_erased(row: Mapping[str, Any]) -> bool:
        forms = {identity(row, with_truth=False), identity(row, with_truth=True)}
        return any(_fingerprint(salt, form) in erased for salt, erased in by_salt.items() for form in forms)

    return is_erased if by_salt else None


def without_erased(head: Revision, task: str, rows: TaskData, *, lifting: bool) -> tuple[TaskData, int]:
    """The rows that were not erased, and how many were."""
    if (is_erased := erased_test(head, task, lifting=lifting)) is None:
        return rows, 0
    tables = {}
    for split, table in rows.tables.items():
        allowed = [not is_erased(row) for batch in table.to_batches(8192) for row in batch.to_pylist()]
        tables[split] = table.filter(pa.array(allowed, pa.bool_()))
    erased = sum(map(len, rows.tables.values())) - sum(map(len, tables.values()))
    return replace(rows, **tables) if erased else rows, erased


def lifted(head: Revision, task: str) -> Chunks:
    """The ledger of exclusions without the erasures of this whole task."""
    keys = [key for key, exclusion in head.excluded.items() if exclusion.whole_task and exclusion.task == task]
    return head.excluded.with_changes(dict.fromkeys(keys))


def carried_over(old: Revision, new: Revision) -> dict[str, Exclusion | None]:
    """The changes that give a rebuilt stream the old stream's exclusions, beside those of its own erasures."""
    wanted = {REBUILT + key: exclusion for key, exclusion in old.excluded.items()}
    stale = [key for key in new.excluded if key.startswith(REBUILT) and key not in wanted]
    return {**dict.fromkeys(stale), **{key: one for key, one in wanted.items() if key not in new.excluded}}


def _fingerprint(salt: str, identity: bytes) -> str:
    return hashlib.blake2b(identity, digest_size=8, salt=bytes.fromhex(salt)).hexdigest()
