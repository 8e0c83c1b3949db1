"""What a user could run instead, each from its own package, on the same model, rows and length limit."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import peft
import pyarrow as pa
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, normalize
from transformers import AutoModel, AutoTokenizer

from benchmarks.common.data import Dataset
from benchmarks.common.learners import Learned
from qtuning.metrics.scores import Verdict, score_labels
from qtuning.models.backbone import Backbone
from qtuning.models.device import training_precision
from qtuning.models.tokens.limits import length_sorted_batches, token_limit
from qtuning.models.tokens.text import Text
from qtuning.readouts.encoder.objective import crop
from qtuning.settings import Settings
from qtuning.training.hyperparameters import updates_for
from qtuning.training.loop import rate_factor
from qtuning.training.sampler import shuffled_batches

ADAPTERS: dict[str, Callable[[int], peft.PeftConfig]] = {
    "peft-prompt": lambda rows: peft.PromptTuningConfig(
        task_type="FEATURE_EXTRACTION", num_virtual_tokens=rows, prompt_tuning_init="SAMPLE_VOCAB"
    ),
    "peft-prefix": lambda rows: peft.PrefixTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=rows),
    "lora": lambda _: peft.LoraConfig(task_type="FEATURE_EXTRACTION", r=8, lora_alpha=16),
}
RATES = {"peft-prompt": 0.01, "peft-prefix": 0.03, "lora": 0.003}
"""Chosen on validation rows. Prefix tuning is only timed."""


@dataclass
class Embedder:
    """Logistic regression on the normalised mean of the last layer, with or without a PEFT adapter.

    An adapter gets what our prompts get: as many steps, the same schedule, crops and precision, length-sorted
    batches for prediction, and a head that is fitted before the steps and after them.
    """

    backbone: Backbone
    settings: Settings
    adapter: str | None = None
    rate: float = 0.0
    prompt_rows: int = 10
    model: torch.nn.Module = field(init=False)

    def __post_init__(self) -> None:
        pin = self.backbone.pin
        revision = None if pin.local else pin.commit
        self.tokenizer = AutoTokenizer.from_pretrained(pin.id, revision=revision)
        self.bare = AutoModel.from_pretrained(pin.id, revision=revision).to(self.backbone.device, torch.float32)
        self.model = self.bare.requires_grad_(False)
        self.limit = token_limit(pin, self.settings)

    def learn(self, task: Dataset, progress: Callable[[int, int], None] | None = None) -> Learned:
        trained = self.tune(task.train, progress) if self.adapter else 0
        head = self._head(self.encode(task.train), task.train["label"].to_pylist())
        numbers = trained + head.coef_.size + head.intercept_.size

        def scores(table: pa.Table):
            answers = head.predict(self.embed(self.encode(table))).tolist()
            return score_labels(table["label"].to_pylist(), map(Verdict, answers), head.classes_.tolist())

        return Learned(scores, numbers, 4 * numbers)

    def encode(self, table: pa.Table) -> list[dict[str, list[int]]]:
        columns = [table[name].to_pylist() for name in ("text", "text_pair") if name in table.column_names]
        columns[0] = [self.settings.encoder.text_prefix + text for text in columns[0]]
        encoded = self.tokenizer(*columns, truncation=True, max_length=self.limit)
        if self.adapter and self.adapter.startswith("peft-"):
            encoded.pop("token_type_ids", None)  # PEFT's prompt methods ignore them, with a warning.
        return [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]

    @torch.no_grad()
    def embed(self, rows: list[dict[str, list[int]]]) -> np.ndarray:
        batches = length_sorted_batches([len(row["input_ids"]) for row in rows])
        pooled = torch.cat([self._pool([rows[row] for row in batch]) for batch in batches])
        return pooled.cpu().numpy()[np.argsort(np.concatenate(batches))]

    def _pool(self, rows: list[dict[str, list[int]]]) -> Tensor:
        batch = self.tokenizer.pad(rows, return_tensors="pt").to(self.backbone.device)
        mask = batch["attention_mask"][..., None]
        states = self.model(**batch).last_hidden_state[:, -mask.shape[1] :]
        return normalize((states.float() * mask).sum(dim=1), dim=-1)

    def _head(self, rows: list[dict[str, list[int]]], labels: list[str]) -> LogisticRegression:
        """C = 20, and more on a model whose texts all lie close together, as E5's do."""
        features = self.embed(rows)
        spread = float(np.clip(2 * features.var(axis=0).sum(), 1e-3, 1))
        return LogisticRegression(C=20 / spread, max_iter=1000).fit(features, labels)

    def tune(self, train: pa.Table, progress: Callable[[int, int], None] | None = None) -> int:
        """Trains a new adapter in place of the last task's. Returns how many numbers it has."""
        rows, labels, paired = self.encode(train), train["label"].to_pylist(), "text_pair" in train.column_names
        steps = updates_for(self.backbone, self.settings, len(train))
        if isinstance(self.model, peft.PeftModel) and self.adapter == "lora":
            self.bare = self.model.unload()
        torch.manual_seed(self.settings.seed)
        device = self.backbone.device
        self.model = peft.get_peft_model(self.bare, ADAPTERS[self.adapter](self.prompt_rows)).to(device).eval()
        head = self._head(rows, labels)
        weight, bias = (
            torch.tensor(part, dtype=torch.float32, device=device) for part in (head.coef_, head.intercept_)
        )
        if len(weight) == 1:
            weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        truth = torch.tensor(np.searchsorted(head.classes_, labels), device=device)
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.Adam(trained, lr=self.rate, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: rate_factor(steps, step))
        batches = shuffled_batches(len(rows), self.settings.train.batch_size)
        self.model.train()
        for step in range(steps):
            if progress:
                progress(step, steps)
            batch = next(batches)
            with training_precision(self.backbone.device):
                pooled = self._pool([rows[row] if paired else _cropped(rows[row]) for row in batch])
            optimiser.zero_grad()
            cross_entropy(linear(pooled, weight, bias), truth[batch]).backward()
            optimiser.step()
            schedule.step()
        self.model.eval()
        return sum(parameter.numel() for parameter in trained)


def _cropped(row: dict[str, list[int]]) -> dict[str, list[int]]:
    ids = crop(Text(row["input_ids"], [], None)).cropped().ids
    return {name: values[: len(ids)] for name, values in row.items()} | {"input_ids": ids}
