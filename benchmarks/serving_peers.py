"""What benchmarks/serving.py sets the server against. Each takes a batch of (task, text), tokenises it, and returns
probabilities as Python floats. The adapters and heads are untrained, which does not change their cost.
"""

from collections.abc import Callable, Sequence
from typing import Any

import peft
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel

from qtuning.inference.answerer import Answerer
from qtuning.inference.responder import answer_mixed
from qtuning.learning.prompt import Prompt
from qtuning.models.loader import load_frozen
from qtuning.models.tokens.tokenizer import load_tokenizer

Batch = Sequence[tuple[str, str]]
Contender = Callable[[Batch], list[Any]]

MAX_TOKENS = 256


class Stock:
    """transformers' own forward pass with SDPA on padded rows, mean pooling, and a linear head for each task."""

    def __init__(self, answerers: dict[str, Answerer], adapter: Callable[[], peft.PeftConfig] | None = None) -> None:
        backbone = next(iter(answerers.values())).backbone
        self.tokenizer = load_tokenizer(backbone.pin, MAX_TOKENS)
        self.heads = {task: torch.nn.Linear(backbone.width, len(own.labels)) for task, own in answerers.items()}
        self.model: Any = load_frozen(AutoModel, backbone.pin, torch.device("cpu"))
        self.model.pooler = None
        if adapter:
            first, *others = answerers
            self.model = peft.get_peft_model(self.model, adapter(), adapter_name=first)
            for task in others:
                self.model.add_adapter(task, adapter())
            self.model.eval()

    @torch.no_grad()
    def together(self, batch: Batch, **options: Any) -> list[Any]:
        encodings = self.tokenizer.encode(pa.table({"text": [text for _, text in batch]}))
        ids = [torch.tensor(encoding.ids) for encoding in encodings]
        mask = pad_sequence([torch.ones_like(row) for row in ids], batch_first=True)
        states = self.model(input_ids=pad_sequence(ids, batch_first=True), attention_mask=mask, **options)[0]
        pooled = (states[:, -mask.shape[1] :] * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        return [self.heads[task](row).softmax(dim=0).tolist() for (task, _), row in zip(batch, pooled, strict=True)]

    def switching(self, batch: Batch) -> list[Any]:
        answers = []
        for row in batch:
            self.model.set_adapter(row[0], inference_mode=True)
            answers += self.together([row])
        return answers

    def mixing(self, batch: Batch) -> list[Any]:
        """PEFT's own way to run several LoRA adapters in one batch."""
        return self.together(batch, adapter_names=[task for task, _ in batch])


def contenders(answerers: dict[str, Answerer]) -> dict[str, Contender]:
    last = list(answerers.values())[-1]
    backbone, rows = last.backbone, len(last.prepared)
    nothing = backbone.prepare(Prompt(torch.empty(0, backbone.width)))

    def prompt_tuning(length: int) -> Stock:
        return Stock(
            answerers, lambda: peft.PromptTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=length)
        )

    def packed(batch: Batch) -> list[Any]:
        """Our own forward pass, which has no padding, with no prompt: the least that these rows can cost us."""
        examples = last.readout.encode(pa.table({"text": [text for _, text in batch]}))
        return backbone.answer([(last.readout, nothing, example) for example in examples])

    lora = Stock(answerers, lambda: peft.LoraConfig(r=8, target_modules=["query", "value"]))
    return {
        "qtuning, no HTTP": lambda batch: answer_mixed([(answerers[task], text, None) for task, text in batch]),
        "bare backbone, stock": Stock(answerers).together,
        "bare backbone, packed": packed,
        f"PEFT switching, prompt of {rows} rows": prompt_tuning(rows).switching,
        "PEFT switching, prompt of 10 rows": prompt_tuning(10).switching,
        "PEFT switching, LoRA rank 8": lora.switching,
        "PEFT mixed batches, LoRA rank 8": lora.mixing,
    }
