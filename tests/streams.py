"""Streams on a tiny model, and the command line in this process."""

import contextlib
import io
import json
from dataclasses import dataclass

from qtuning import Stream
from qtuning.cli import main
from qtuning.operations.ingest.ingestion import Ingestion
from tests.learners import tiny_pin
from tests.tiny import tiny_task

SMALL = {"prompt.length": 2, "prefix.length": 2, "queue.size": 2, "train.steps": 2}


def new_stream(folder, store=None, family="bert", **settings):
    """Settings are spelled with two underscores for the dot."""
    settings = SMALL | {key.replace("__", "."): value for key, value in settings.items()}
    return Stream.init(folder, model=tiny_pin(family).id, store=store, settings=settings)


def workspace_of(stream):
    """The one place where tests reach behind the public API, for the store and the engine of a stream."""
    return stream._workspace


def rows(seed=0):
    return {"train": tiny_task(12, seed), "test": tiny_task(9, 1000 + seed)}


def drain(stream, ingestion=Ingestion):
    """What `ingest` does, without the seconds that starting Prefect takes."""
    outcomes = ingestion(workspace_of(stream)).drain()
    workspace_of(stream).update_view()
    return outcomes


def teach(stream, *names):
    """A name's rows follow from the name."""
    for name in names:
        stream.add(name, rows(sum(name.encode())))
    return drain(stream)


def answers(stream, task, at=None):
    return stream.predict(task, ["the cat is red", "two of my horse", "five"], at=at)


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            return Run(end.code, out.getvalue(), err.getvalue())
