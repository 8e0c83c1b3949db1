"""A head for one label a row, while its task is learned."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

import torch
from torch import Tensor
from torch.nn.functional import linear

from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import no_prompt
from qtuning.models.encoder import Text
from qtuning.readouts.head.calibration import fit_sharpness
from qtuning.readouts.head.discriminant import Rows, fit_discriminant
from qtuning.readouts.head.folds import Folds
from qtuning.readouts.head.head import Head
from qtuning.readouts.head.learner import Learner
from qtuning.readouts.head.leave_one_out import LeaveOneOut
from qtuning.readouts.head.regressions import fit_head


class LabelLearner(Learner):
    stored = Head

    def fit(self, features: Tensor, words: Tensor, examples: Sequence[Text]) -> tuple[Tensor, Tensor]:
        rules, own, classes = self.rules, self.rules.discriminant, len(self.labels)
        rows = _rows(features, words, examples)
        if self.leaves_one_out and own and classes > own.few_labels:
            self.train_against(Folds(rows, own, features.device), examples, own.sharpness_for(classes))
        elif self.leaves_one_out:
            self._leave_one_out(features, words, examples)
        if own is None:
            return fit_head(rows, classes, rules)
        weight, bias = fit_discriminant(rows, own)
        return rules.sharpness_for(classes) * weight, rules.sharpness_for(classes) * bias

    def finish(self, prompt: Prompt, examples: Sequence[Text], validation: Sequence[Text]) -> None:
        """The prompt has seen every training row, and makes too much of a head that has not. The bare model makes too
        little of it. So without validation rows, the sharpness lies between the two.
        """
        if (rules := self.rules.discriminant) is None:
            return
        rows, unseen = _rows(*self.read_with_words(prompt, examples), examples), self.read(prompt, validation)
        self.find_topics(rows.features, [[text.label] for text in examples], unseen)
        weight, bias = fit_discriminant(rows, rules)
        if len(validation) >= self.rules.topics.enough_unseen:
            truth = torch.tensor([text.label for text in validation])
            sharpness = fit_sharpness(linear(unseen.cpu(), weight, bias), truth)
        elif len(examples) > len(self.labels):
            bare = _rows(*self.read_with_words(no_prompt(self.encoder), examples), examples)
            sides = (Folds(side, rules).unseen_scores(self.rules.topics.judged_rows) for side in (bare, rows))
            sharpness = geometric_mean(fit_sharpness(*side) for side in sides)
        else:
            return
        self.weight.copy_(sharpness * weight)
        self.bias.copy_(sharpness * bias)

    def trial_rows(self, examples: Sequence[Text]) -> Sequence[Text]:
        """Equally many of each of a few labels, since a row is judged by its label's others."""
        by_label = defaultdict(list)
        for text in examples:
            by_label[text.label].append(text)
        largest = sorted(by_label.values(), key=len, reverse=True)[: self.rules.trial_labels]
        return [text for own in largest for text in own[: self.rules.trial_rows // len(largest)]]

    def choices(self, prompt: Prompt, examples: Sequence[Text]) -> tuple[Tensor, Tensor, list[int]]:
        """Those of a head that is fitted to the other examples."""
        present, rules = sorted({text.label for text in examples}), self.rules
        named = [self.label_rows[label] for label in present] if self.label_rows else []
        features, words = self.read_for_trial(prompt, examples, named)
        truth = torch.tensor([present.index(text.label) for text in (*examples, *named)], device=features.device)
        counts = torch.tensor([1.0] * len(examples) + [rules.label_words_weight] * len(named), device=features.device)
        head = LeaveOneOut(
            torch.cat([features, words]), truth, counts, classes=len(present), penalty=rules.left_out_penalty
        )
        logits = rules.sharpness_for(len(present)) * head.scores(features, range(len(examples)))
        return logits, truth[: len(examples)], [1] * len(examples)

    def _leave_one_out(self, features: Tensor, words: Tensor, examples: Sequence[Text]) -> None:
        """A label with far more rows than the others would have every row of theirs scored as its own."""
        rules, sizes, seen = self.rules, Counter(text.label for text in examples), Counter[int]()
        most = math.inf if rules.discriminant is None else rules.discriminant.tolerated * geometric_mean(sizes.values())
        rows: list[int] = []
        for row, text in enumerate(examples):
            seen[text.label] += 1
            rows += [row] * (seen[text.label] <= most and len(rows) < rules.left_out_rows)
        named = self.label_rows[: rules.left_out_rows]
        texts = [*(examples[row] for row in rows), *named]
        truth = torch.tensor([text.label for text in texts], device=features.device)
        counts = torch.tensor([1.0] * len(rows) + [rules.label_words_weight] * len(named), device=features.device)
        table = torch.cat([features[rows], words[: len(named)]])
        head = LeaveOneOut(table, truth, counts, classes=len(self.labels), penalty=rules.left_out_penalty)
        self.train_against(head, texts, rules.left_out_sharpness)


def _rows(features: Tensor, words: Tensor, examples: Sequence[Text]) -> Rows:
    return Rows(features.cpu(), torch.tensor([text.label for text in examples]), words.cpu())
