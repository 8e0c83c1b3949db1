"""What the readouts on an encoder share: a linear head on the pooled hidden states of the last layers."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.heads.linear import LinearHead
from qtuning.heads.off_topic import OffTopic
from qtuning.models.backbone import Prepared
from qtuning.models.batching import read_pieces
from qtuning.models.encoder import Encoder
from qtuning.models.tokens.text import Text
from qtuning.models.tokens.tokenizer import CuttingTokenizer, load_tokenizer, text_columns
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.protocols import Readout


@dataclass(frozen=True, eq=False, kw_only=True)
class EncoderReadout(Readout):
    encoder: Encoder
    tokenizer: CuttingTokenizer
    labels: tuple[str, ...]
    max_tokens: int
    text_prefix: str
    layer_weights: Tensor
    """[layers, 1]: a factor for each of the last layers."""
    head: LinearHead
    off_topic: OffTopic | None = None
    pieces: Sequence[int] | None = None
    """The arguments of `split_text`. Without them, as for pairs and in older snapshots, a long text is cut."""
    min_confidence: float = 0.0

    @classmethod
    def load(cls, encoder: Encoder, values: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        tensors = {name: tensor.to(encoder.device) for name, tensor in tensors.items()}
        values = {"text_prefix": "", **values, "labels": tuple(values["labels"])}
        return cls(
            encoder=encoder,
            tokenizer=load_tokenizer(encoder.pin, values["max_tokens"], values["text_prefix"]),
            layer_weights=tensors["layer_weights"],
            head=LinearHead(tensors["weight"], tensors["bias"]),
            off_topic=OffTopic.from_tensors(tensors),
            **values,
        )

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        values: dict[str, Any] = {"labels": self.labels, "max_tokens": self.max_tokens}
        if self.text_prefix:
            values["text_prefix"] = self.text_prefix
        if self.pieces is not None:
            values["pieces"] = self.pieces
        tensors = {"weight": self.head.weight, "bias": self.head.bias, "layer_weights": self.layer_weights}
        return values, tensors | (self.off_topic.tensors() if self.off_topic else {})

    @abstractmethod
    def label_indices(self, table: pa.Table) -> list[Any]:
        """Each row's label or labels, as indices into `labels`."""

    @abstractmethod
    def targets(self, examples: Sequence[Text]) -> Tensor:
        """Their labels as a head is fitted to them, on the CPU."""

    @abstractmethod
    def criterion(self, logits: Tensor, examples: Sequence[Text]) -> Tensor:
        """The negative log-likelihood of their labels, summed."""

    def encode(self, table: pa.Table) -> list[Text]:
        pairs = zip(self.tokenizer.texts(text_columns(table), self.pieces), self.label_indices(table), strict=True)
        return [text._replace(label=label) for text, label in pairs]

    def tokens(self, example: Text) -> int:
        return example.tokens_read

    def features(self, states: Tensor) -> Tensor:
        """[texts, width] from pooled states [texts, layers, width]."""
        return (states[:, -len(self.layer_weights) :] * self.layer_weights).flatten(1)

    def merged(self, texts: Sequence[Text], states: Sequence[Sequence[Tensor]]) -> Tensor:
        """Pooled states [texts, layers read, width], from those of each text's pieces."""
        merged = [
            self._weighted_mean(*one)[0] if one[0].further else one[1][0] for one in zip(texts, states, strict=True)
        ]
        return torch.stack(merged)[:, -len(self.layer_weights) :]

    def judge(self, texts: Sequence[Text], states: Sequence[Sequence[Tensor]]) -> tuple[Tensor, Sequence[bool | None]]:
        """Logits [texts, labels], and whether each text is off topic.

        Pieces that count by topic are judged by their mean similarity: a mean of many states is near every centroid.
        """
        merged = self.merged(texts, states)
        if self.off_topic is None:
            return self.logits(merged), [None] * len(texts)
        similarity = self.off_topic.similarity(self.features(merged))
        for place, text in enumerate(texts):
            if text.by_topic:
                similarity[place] = self._weighted_mean(text, states[place])[1]
        return self.logits(merged), (similarity < self.off_topic.threshold).tolist()

    def _weighted_mean(self, text: Text, states: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The weighted means of the pieces' states and of their similarities to the topic."""
        stacked = torch.stack([*states])
        scores = stacked.new_tensor([piece.own_tokens for piece in text.pieces]).log()
        similarity = torch.zeros_like(scores)
        if self.off_topic and text.by_topic:
            similarity = self.off_topic.similarity(features := self.features(stacked))
            scores = scores + self.off_topic.relevance(features, similarity)
        weights = scores.softmax(dim=0)
        return normalize(torch.tensordot(weights, stacked, dims=1), dim=-1), weights @ similarity

    def logits(self, states: Tensor) -> Tensor:
        """The head's logits, in float32 under autocast too."""
        with torch.autocast(states.device.type, enabled=False):
            return self.head(self.features(states))

    def forward(self, prompt: Prompt, examples: Sequence[Text]) -> Tensor:
        """Pooled states [texts, layers, width] of each text's first piece, differentiable in the prompt."""
        return self.encoder.pooled([prompt] * len(examples), examples)

    @torch.no_grad()
    def states(self, prepared: Prepared, texts: Sequence[Text]) -> Tensor:
        """Pooled states [texts, layers read, width] of any number of texts, in their order."""
        states = None
        for done in read_pieces(self.encoder.read_all, [prepared] * len(texts), texts):
            found = self.merged([texts[index] for index in done], [*done.values()])
            states = found.new_empty(len(texts), *found.shape[1:]) if states is None else states
            states[[*done]] = found
        assert states is not None
        return states

    def embed(self, prepared: Prepared, examples: Sequence[Text]) -> Tensor:
        return self.features(self.states(prepared, examples))

    def loss(self, prompt: Prompt, examples: Sequence[Text]) -> Tensor:
        """An update's examples are cropped to one piece. Others, such as validation rows, may have many."""
        read = self.states if any(text.further for text in examples) else self.forward
        return self.criterion(self.logits(read(prompt, examples)), examples)
