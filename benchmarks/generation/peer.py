"""PEFT prompt tuning on a task with a target, with what qtuning gets: the same tokens, as many prompt rows as our
prefix and prompt together, the same steps, batches, schedule, precision and length limit, and greedy decoding.
"""

from itertools import groupby

import peft
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from qtuning.metrics.overlap import score_outputs
from qtuning.models.device import training_precision
from qtuning.models.loader import load_frozen
from qtuning.readouts.writer import Forced, Writer
from qtuning.records import Scores
from qtuning.settings import Settings
from qtuning.training.loop import rate_factor
from qtuning.training.sampler import shuffled_batches

RATES = {"encoder-decoder": 3.0, "decoder": 0.03}
"""The better of two rates on validation rows, for Flan-T5 small and DistilGPT-2. `--rates` tries others."""


class PromptTuning:
    def __init__(self, writer: Writer, settings: Settings) -> None:
        pin, self.device = writer.generator.pin, writer.generator.device
        self.writer = writer
        self.batch_size = settings.train.batch_size
        self.rows = settings.prefix.length + settings.prompt.length
        self.t5 = pin.family == "encoder-decoder"
        torch.manual_seed(settings.seed)
        config = peft.PromptTuningConfig(
            task_type="SEQ_2_SEQ_LM" if self.t5 else "CAUSAL_LM",
            num_virtual_tokens=self.rows,
            num_transformer_submodules=1,
            prompt_tuning_init="SAMPLE_VOCAB",
        )
        self.model = peft.get_peft_model(load_frozen(pin, self.device), config).eval()

    def learn(self, table: pa.Table, steps: int, rate: float) -> None:
        lessons = [self.writer.forced(row, self.rows) for row in self.writer.encode(table)]
        optimiser = torch.optim.Adam([part for part in self.model.parameters() if part.requires_grad], lr=rate)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: rate_factor(steps, step))
        batches = shuffled_batches(len(lessons), self.batch_size)
        for _ in range(steps):
            with training_precision(self.writer.generator.device):
                loss = self._loss([lessons[row] for row in next(batches)])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()

    def score(self, table: pa.Table) -> Scores:
        """Rows of one length go together, because padding would come between the prompt and the text."""
        inputs = [self.writer.question(row, self.rows) for row in self.writer.encode(table)]
        ends, outputs = self.writer.framing.ends, {}
        limits = {"max_new_tokens": self.writer.max_output, "eos_token_id": ends, "pad_token_id": ends[0]}
        order = sorted(range(len(inputs)), key=lambda row: len(inputs[row]))
        for length, group in groupby(order, key=lambda row: len(inputs[row])):
            rows = list(group)
            ids = self._padded([inputs[row] for row in rows])
            written = self.model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), do_sample=False, **limits)
            for row, output in zip(rows, written[:, 0 if self.t5 else length :].tolist(), strict=True):
                outputs[row] = self.writer.framing.spell(output).strip()
        return score_outputs(table["target"].to_pylist(), [outputs[row] for row in sorted(outputs)], self.writer.metric)

    def _loss(self, lessons: list[Forced]) -> Tensor:
        if self.t5:
            ids = self._padded([lesson.inputs for lesson in lessons], -1)
            labels = self._padded([lesson.targets for lesson in lessons], -100)
            return self.model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long(), labels=labels).loss
        ids = self._padded([[*inputs, *targets[:-1]] for inputs, targets in lessons], -1)
        labels = self._padded([[-1] * (self.rows + len(inputs) - 1) + [*targets] for inputs, targets in lessons], -1)
        # As in qtuning, only the places that predict a target go through the output layer.
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0][labels >= 0]):
            logits = self.model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long(), use_cache=False).logits
        return cross_entropy(logits.float(), labels[labels >= 0])

    def _padded(self, rows: list[list[int]], filler: int = 0) -> Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=filler).to(self.device)
