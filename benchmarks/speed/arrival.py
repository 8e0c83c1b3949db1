"""One arrival in a long stream, here and in a checkout of another release, in CPU seconds.

    python -m benchmarks.speed.arrival DATA CHECKOUT [--stream FOLDER]

Each release first learns 13 tasks with no updates, which have over 2,000 test rows. It then learns one more task of 100
rows on a copy, with its default `evaluation.budget`, in a process of its own. This release also does so on the other's
stream, as after an upgrade. The sides take turns. Imports and loading the model do not count, since a run of `ingest`
pays them once.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common.tables import RESULTS

EARLIER, HERE = 13, Path(__file__).parents[2]
_PROGRAM = """
import json, sys, time
from pathlib import Path
from qtuning import Stream
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.settings import Settings
from qtuning.workspace.workspace import Workspace

folder, *tasks = map(Path, sys.argv[1:])
filling = not folder.exists()
stream = Stream.init(folder, settings={"evaluation.budget": 0}) if filling else Stream(folder)
for task in tasks:
    rows = {split: [*map(json.loads, (task / f"{split}.jsonl").open())] for split in ("train", "test")}
    if filling:
        rows["train"] = [*{row["label"]: row for row in rows["train"]}.values()]
    stream.add(task.name, rows, settings={"train.steps": 0} if filling else {})
workspace, spent = Workspace.open(folder), {}
workspace.engine(workspace.head())
if not filling:
    stream.config({"evaluation.budget": Settings().evaluation.budget})
    stream.predict(stream.status().tasks[0], ["This builds the ONNX graph, once for a machine."])
import dvc.repo


def timed(name):
    def stage(*args, work=getattr(Ingestion, name)):
        started = time.process_time()
        result = work(*args)
        spent[name] = round(time.process_time() - started, 1)
        return result

    setattr(Ingestion, name, stage)


for name in ("train", "recheck", "evaluate", "drain"):
    timed(name)
assert all(outcome.kind == "learn" for outcome in Ingestion(workspace).drain())
print(json.dumps(spent))
"""


def learn(checkout: Path, folder: Path, tasks: list[Path]) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-c", _PROGRAM, folder, *tasks]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--stream", type=Path, help="keep the earlier tasks here, so that later runs need not train")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--results", type=Path, default=RESULTS / "arrival.json")
    args = parser.parse_args()
    root = args.data / "lifelong70"
    *earlier, last = [root / name for name in (root / "order.txt").read_text().split()][: EARLIER + 1]
    with tempfile.TemporaryDirectory() as scratch:
        streams = args.stream or Path(scratch)
        for name, checkout in (("other", args.checkout), ("this", HERE)):
            if not (streams / name).exists():
                learn(checkout, streams / name, earlier)
        sides = {"other": (args.checkout, "other"), "this": (HERE, "this"), "upgraded": (HERE, "other")}
        turns = [
            {
                name: learn(checkout, shutil.copytree(streams / start, Path(scratch, f"{name}{turn}")), [last])
                for name, (checkout, start) in sides.items()
            }
            for turn in range(args.turns)
        ]
    found = {
        name: {key: round(median(turn[name][key] for turn in turns), 2) for key in turns[0][name]} for name in sides
    }
    args.results.write_text(json.dumps(found) + "\n")
    print(found)


if __name__ == "__main__":
    main()
