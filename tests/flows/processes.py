"""Commands in the background, and waiting for what they do."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil


def eventually(condition, seconds=300, pause=0.25):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"It did not happen in {seconds} seconds."
        time.sleep(pause)
    return value


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def children(process, word=""):
    """Those whose command line holds the word."""
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] if word in " ".join(child.cmdline()) else []
    return found


def kill_tree(process):
    """As a power cut would: none of them can say a last word."""
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def start(self, name, module, *arguments, **environment):
        """Runs `python -m module` in a folder of its own, which is also where its temporary files go."""
        home = self.folder / name
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        with (home / "output").open("ab") as output:
            process = psutil.Popen(
                [sys.executable, "-m", module, *map(str, arguments)],
                cwd=home,
                env={**os.environ, "TMPDIR": str(home / "tmp"), "PREFECT_HOME": str(home / "prefect"), **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.started.append(process)
        return process

    def output(self, name):
        return (self.folder / name / "output").read_text()

    def kill_all(self):
        for process in self.started:
            kill_tree(process)
