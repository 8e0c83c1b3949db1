"""What `benchmarks.serving.load` sets the server against. Each takes a batch of (task, text), tokenises it, and returns
probabilities as Python floats. The adapters and heads are untrained, which does not change their cost.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import peft
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence

from qtuning.inference.answerer import Answerer
from qtuning.inference.responder import Responder, answer_mixed
from qtuning.models.frozen_linear import use_onednn
from qtuning.models.loader import load_frozen

Batch = Sequence[tuple[str, str]]
Contender = Callable[[Batch], list[Any]]


class Stock:
    """transformers' own forward pass with SDPA on padded rows, mean pooling, and a linear head for each task."""

    def __init__(self, answerers: dict[str, Answerer], adapter: Callable[[], peft.PeftConfig] | None = None) -> None:
        backbone = next(iter(answerers.values())).backbone
        self.tokenizer = next(iter(answerers.values())).readout.tokenizer
        self.heads = {task: torch.nn.Linear(backbone.width, len(own.labels)) for task, own in answerers.items()}
        self.model: Any = load_frozen(backbone.pin, torch.device("cpu"))
        self.model.pooler = None
        if adapter:
            first, *others = answerers
            self.model = peft.get_peft_model(self.model, adapter(), adapter_name=first)
            for task in others:
                self.model.add_adapter(task, adapter())
            self.model.eval()
        use_onednn(self.model)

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


def unprompted(responder: Responder, batch: Batch) -> list[Any]:
    """The server's engine, which pads nothing, on whole texts with no prompt: the least that these rows can cost."""
    texts = responder.readout.texts([[text for _, text in batch]], pieces=None)
    return responder.model.answer([(responder.readout, responder.model.session.no_prompt, text) for text in texts])


def contenders(answerers: dict[str, Answerer], responders: dict[str, Responder]) -> dict[str, Contender]:
    """`answerers` are in torch, and `responders` on the server's engine."""
    lora = Stock(answerers, lambda: peft.LoraConfig(r=8, target_modules=["query", "value"]))
    return {
        "qtuning, no HTTP": lambda batch: answer_mixed([(responders[task], text, None) for task, text in batch]),
        "bare model, same engine": partial(unprompted, next(iter(responders.values()))),
        "bare model, transformers": Stock(answerers).together,
        "PEFT LoRA, mixed batches": lora.mixing,
        "PEFT LoRA, switching": lora.switching,
    }
