"""Runs cells of the accuracy tables and appends them to a results file. Cells that are there already are skipped.

python -m benchmarks.accuracy DATA --suite peers related
python -m benchmarks.accuracy DATA --stream short --rows 1000 --variant default lora --model ID --results FILE
"""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.streams import STREAMS
from benchmarks.suites import SUITES, Cell, grid
from qtuning.models.families import FAMILIES
from qtuning.models.pins import pin_model
from qtuning.settings import Machine

RESULTS = Path(__file__).parent / "results"
FIRST_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def read_results(path: Path) -> dict[Cell, dict[str, Any]]:
    records = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return {Cell(*(record[name] for name in Cell._fields)): record for record in records}


def run(cells: list[Cell], data: Path, model: str, machine: Machine, results: Path, workers: int) -> int:
    """Returns how many cells failed. The others are kept."""
    done = read_results(results)
    if others := {record["model"] for record in done.values()} - {model}:
        sys.exit(f"{results} holds results of {others.pop()}. Give {model} a file of its own with --results.")
    failed = 0
    with ProcessPoolExecutor(workers, mp_context=get_context("spawn")) as pool:
        waiting = [cell for cell in dict.fromkeys(cells) if cell not in done]
        futures = {pool.submit(_run_cell, cell, data, model, machine): cell for cell in waiting}
        for future in as_completed(futures):
            if error := future.exception():
                failed += 1
                print(*futures[future], f"failed: {error!r}", file=sys.stderr, flush=True)
                continue
            record = {"model": model, **future.result()}
            with results.open("a") as file:
                print(json.dumps(record, separators=(",", ":")), file=file)
            print(*futures[future], f"{fmean(record['final'].values()):.3f}", flush=True)
    return failed


def _run_cell(cell: Cell, data: Path, model: str, machine: Machine) -> dict[str, Any]:
    from benchmarks.cells import Bench, run_cell  # Only the workers need torch.

    return run_cell(cell, Bench(data, model, machine))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds lifelong70/ and cl15/")
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=[])
    parser.add_argument("--stream", nargs="+", choices=STREAMS, default=[])
    parser.add_argument("--rows", type=int, default=20, help="training rows for each class, at most")
    parser.add_argument("--variant", nargs="+", default=["default"], help="NAME or NAME@RATE; see variants.py")
    parser.add_argument("--orders", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--model", default=FIRST_MODEL)
    parser.add_argument("--results", type=Path, default=RESULTS / "minilm.jsonl")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--workers", type=int, default=1, help="processes, of one thread each")
    args = parser.parse_args()
    cells = [cell for suite in args.suite for cell in SUITES[suite] if cell.order in args.orders]
    cells += grid([(stream, args.rows) for stream in args.stream], args.variant, args.orders, args.split)
    if not cells:
        parser.error("name a --suite or a --stream")
    if FAMILIES[pin_model(args.model).family].writes:
        parser.error("these variants are an encoder's. benchmarks.transfer measures a generative model")
    machine = Machine(device=args.device, threads=1)
    sys.exit(1 if run(cells, args.data, args.model, machine, args.results, args.workers) else 0)


if __name__ == "__main__":
    main()
