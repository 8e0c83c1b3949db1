"""All that differs between model families. Other modules look it up here, and never test for a family."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from qtuning.records import FamilyName

DIFFERENCE_WEIGHT = 2.0
"""Scales the difference between a pair's two texts in an encoder's features. Stored heads need this exact value."""


@dataclass(frozen=True)
class Family:
    architectures: tuple[str, ...]
    """The values of `model_type` in a model's config.json."""
    network: str
    """Its class in `qtuning.models`: a `Network` if it writes, and else a whole `Backbone`."""
    auto_class: str
    """The class of transformers that loads it."""
    attention: tuple[str, ...] = ("isolated", "joint")
    """The modes that it can run in, the default first."""
    precisions: tuple[str, ...] = ("float32", "bfloat16")
    writes: bool = True
    """Whether it generates text. If not, a classification head reads its hidden states."""
    one_sequence: bool = False
    """Whether the target continues the input, so that both share the model's positions with the prompt."""
    peft: tuple[str, str] | None = None
    """PEFT's task type for it, and the attention mode that the stock model has."""
    multilingual: str = "Qwen/Qwen2.5-0.5B"
    """What to suggest for texts that a model of this family cannot read."""
    own_networks: Mapping[str, str] = field(default_factory=dict)
    """By `model_type`, the class to use for an architecture that `network` cannot run."""


FAMILIES: dict[FamilyName, Family] = {
    "encoder": Family(
        ("bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert"),
        "encoder:Encoder",
        "AutoModel",
        precisions=("float32",),
        writes=False,
        multilingual="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        own_networks={"mpnet": "mpnet:MPNet", "modernbert": "modernbert:ModernBert"},
    ),
    "encoder-decoder": Family(("t5",), "t5:T5", "AutoModelForSeq2SeqLM", peft=("SEQ_2_SEQ_LM", "joint")),
    "decoder": Family(
        ("gpt2", "llama", "qwen2", "qwen3", "smollm3"),
        "decoder:DecoderOnly",
        "AutoModelForCausalLM",
        attention=("causal", "joint", "isolated"),
        one_sequence=True,
        peft=("CAUSAL_LM", "causal"),
    ),
}
ARCHITECTURES = {architecture: name for name, family in FAMILIES.items() for architecture in family.architectures}
