"""A head for several labels a row, while its task is learned."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import pad

from qtuning.learning.prompt import Prompt
from qtuning.models.encoder import Text
from qtuning.readouts.head.learner import Learner
from qtuning.readouts.head.tag_ridge import TagRidge, marks
from qtuning.readouts.head.tagger import Tagger


class TagLearner(Learner, Tagger):
    stored = Tagger

    def fit(self, features: Tensor, words: Tensor, examples: Sequence[Text]) -> tuple[Tensor, Tensor]:
        if self.leaves_one_out:
            few = examples[: self.rules.left_out_rows]
            self.train_against(self._ridge(features, words, few), few)
        ridge = self._ridge(features, words, examples)
        self.threshold = ridge.threshold()
        return ridge.head()

    def finish(self, prompt: Prompt, examples: Sequence[Text], validation: Sequence[Text]) -> None:
        features, words = self.read_with_words(prompt, examples)
        self.threshold = self._ridge(features, words, examples).threshold()
        self.find_topics(features, [text.label or [-1] for text in examples], self.read(prompt, validation))

    def trial_rows(self, examples: Sequence[Text]) -> Sequence[Text]:
        return examples[-self.rules.trial_rows :]  # The first were chosen for their labels.

    def choices(self, prompt: Prompt, examples: Sequence[Text]) -> tuple[Tensor, Tensor, list[int]]:
        """No or yes for each label, from a head that is fitted to the other examples."""
        named = self.label_rows if len(self.label_rows) <= 2 * len(examples) else []
        head = self._ridge(*self.read_for_trial(prompt, examples, named), examples)
        logits = pad(head.unseen_logits().reshape(-1, 1), (1, 0))
        return logits, head.truth.flatten().long(), [len(self.labels)] * len(examples)

    def _ridge(self, features: Tensor, words: Tensor, examples: Sequence[Text]) -> TagRidge:
        fitted = examples[: self.rules.tags.fitted_rows]
        truth = marks([text.label for text in fitted], len(self.labels)).to(features.device)
        return TagRidge(features[: len(fitted)], truth, words, self.rules.tags)
