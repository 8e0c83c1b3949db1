"""All that differs between model families. Other modules look it up here, and never test for a family."""

from dataclasses import dataclass

from qtuning.records import FamilyName


@dataclass(frozen=True)
class Family:
    architectures: tuple[str, ...]
    """The values of `model_type` in a model's config.json."""
    network: str
    """Its class in `qtuning.models`: a `Network` if it writes, and else a whole `Backbone`."""
    auto_class: str
    """Of transformers."""
    attention: tuple[str, ...] = ("isolated", "joint")
    precisions: tuple[str, ...] = ("float32", "bfloat16")
    writes: bool = True
    """If not, a head reads its states."""
    one_sequence: bool = False
    """Whether the target continues the input, so that both share the model's positions with the prompt."""
    peft: tuple[str, str] | None = None
    """PEFT's task type for it, and the attention mode that the stock model has."""


FAMILIES: dict[FamilyName, Family] = {
    "encoder": Family(
        ("bert", "distilbert", "roberta", "xlm-roberta"),
        "encoder:Encoder",
        "AutoModel",
        precisions=("float32",),
        writes=False,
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
