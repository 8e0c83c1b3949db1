"""Training and prediction on a device against the CPU, side by side. It needs no network, Prefect or DVC.

    python -m benchmarks.speed.gpu --device cuda

The model has the default one's shape and random weights, which cost the same. Its tokenizer is made from the samples.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import pyarrow as pa
import transformers
from tokenizers.implementations import BertWordPieceTokenizer
from tokenizers.processors import BertProcessing

from benchmarks.common.data import read_rows
from qtuning.inference.answerer import Answerer
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
from qtuning.training.task import Task
from qtuning.training.train import train

SAMPLE = Path(__file__).parents[2] / "data/support6/card_issues"


def build_model(folder: Path, texts: list[str], layers: int) -> None:
    tokenizer = BertWordPieceTokenizer()
    tokenizer.train_from_iterator(texts, min_frequency=1, show_progress=False)
    tokenizer.post_processor = BertProcessing(*((name, tokenizer.token_to_id(name)) for name in ("[SEP]", "[CLS]")))
    tokenizer.save(str(folder / "tokenizer.json"))
    shape = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12, "num_hidden_layers": layers}
    transformers.BertModel(transformers.BertConfig(vocab_size=tokenizer.get_vocab_size(), **shape)).save_pretrained(
        folder
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--steps", default="auto")
    parser.add_argument("--turns", type=int, default=4, help="The median counts, so a cold first one does not.")
    args = parser.parse_args()
    rows, test = (pa.Table.from_pylist(read_rows(SAMPLE / f"{split}.jsonl")) for split in ("train", "test"))
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        build_model(Path(folder), rows["text"].to_pylist() + test["text"].to_pylist(), args.layers)
        pin = pin_model(folder)
        settings = new_settings(pin, {"train.steps": args.steps})
        backbones = {device: load_backbone(pin, settings, Machine(device=device)) for device in ("cpu", args.device)}
        for device, backbone in [*backbones.items()] * args.turns:
            started = time.perf_counter()
            trained = train(backbone, None, Task("task", "classification", rows), settings)
            answerer, between = Answerer(backbone, trained.snapshot), time.perf_counter()
            answerer.score(test)
            times["training"][device].append(between - started)
            times["prediction"][device].append(time.perf_counter() - between)
    seconds = {work: {device: round(median(own), 4) for device, own in both.items()} for work, both in times.items()}
    ratios = {work: round(both["cpu"] / both[args.device], 2) for work, both in seconds.items()}
    print(json.dumps({"device": trained.report.device, "seconds": seconds, "times_as_fast": ratios}))


if __name__ == "__main__":
    main()
