"""Tiny random models with a tokenizer, and tiny tasks for them, made offline."""

import random
import string
from pathlib import Path

import pyarrow as pa
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

TOPICS = {
    "animal": ["cat", "dog", "horse", "bird", "fish"],
    "colour": ["red", "green", "blue", "black", "white"],
    "number": ["one", "two", "three", "four", "five"],
}
FILLER = ["the", "a", "is", "my", "and", "of", "to", "it"]
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
WORDS = [*TOPICS, *FILLER, *(word for words in TOPICS.values() for word in words)]
VOCABULARY = list(dict.fromkeys([*SPECIAL, *WORDS, *CHARACTERS, *(f"##{character}" for character in CHARACTERS)]))

_ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
}
CONFIGS = {
    "bert": {**_ENCODER, "intermediate_size": 64},
    "distilbert": {**_ENCODER, "hidden_dim": 64},
    "roberta": {**_ENCODER, "intermediate_size": 64, "type_vocab_size": 1},
    "xlm-roberta": {**_ENCODER, "intermediate_size": 64, "type_vocab_size": 1},
}
"""The behaviour suite runs over every architecture named here."""


def tiny_model(folder, family="bert"):
    """Writes a model of that architecture into `folder`, the same bytes every time."""
    import torch
    from transformers import AutoConfig, AutoModel
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    folder = Path(folder)
    config = AutoConfig.for_model(family, vocab_size=len(VOCABULARY), pad_token_id=0, **CONFIGS[family])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(folder)
    _tokenizer(second_type=int(family == "bert")).save(str(folder / "tokenizer.json"))
    return folder


def tiny_task(rows=24, seed=0, pairs=False):
    """Texts of varied length whose label is the topic of their words. The labels do not come in sorted order."""
    rng = random.Random(seed)
    labels = [sorted(TOPICS, reverse=True)[row % len(TOPICS)] for row in range(rows)]

    def text(label):
        words = rng.choices(TOPICS[label], k=rng.randint(3, 6)) + rng.choices(FILLER, k=rng.randint(0, 3))
        return " ".join(rng.sample(words, len(words)))

    names = ["text", "text_pair"] if pairs else ["text"]
    columns = {name: [text(label) for label in labels] for name in names} | {"label": labels}
    return pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()})


def _tokenizer(second_type):
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair=f"[CLS] $A [SEP] $B:{second_type} [SEP]:{second_type}",
        special_tokens=[(token, vocabulary[token]) for token in ("[CLS]", "[SEP]")],
    )
    return tokenizer
