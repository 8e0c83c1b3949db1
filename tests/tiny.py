"""Tiny random models with a tokenizer, and tiny tasks for them, made offline."""

import random
import string
from pathlib import Path

import pyarrow as pa
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from qtuning.models.families import FAMILIES
from qtuning.tasks.labels import schema_of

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
_DECODER = {**_ENCODER, "max_position_embeddings": 192, "bos_token_id": 1, "eos_token_id": 2}
_LLAMA = {**_DECODER, "intermediate_size": 64, "num_key_value_heads": 2}
CONFIGS = {
    "bert": {**_ENCODER, "intermediate_size": 64},
    "distilbert": {**_ENCODER, "hidden_dim": 64},
    "roberta": {**_ENCODER, "intermediate_size": 64, "type_vocab_size": 1},
    "xlm-roberta": {**_ENCODER, "intermediate_size": 64, "type_vocab_size": 1},
    "mpnet": {**_ENCODER, "intermediate_size": 64},
    "modernbert": {
        **_ENCODER,
        "intermediate_size": 48,
        "local_attention": 6,
        "global_attn_every_n_layers": 2,
        **dict.fromkeys(("bos_token_id", "cls_token_id"), 2),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), 3),
    },
    "t5": {
        "d_model": 32,
        "d_kv": 6,
        "d_ff": 64,
        "num_layers": 2,
        "num_decoder_layers": 2,
        "num_heads": 4,
        "relative_attention_num_buckets": 8,
        "relative_attention_max_distance": 12,
        "eos_token_id": 2,
        "decoder_start_token_id": 0,
    },
    "gpt2": _DECODER,
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": {**_LLAMA, "head_dim": 16},
    "smollm3": {**_LLAMA, "no_rope_layer_interval": 2},
}
"""The behaviour suite runs over every architecture named here."""


def tiny_model(folder, family="bert", **changes):
    """Writes a model of that architecture into `folder`, the same bytes every time."""
    import torch
    import transformers
    from transformers import AutoConfig
    from transformers.utils.logging import disable_progress_bar

    from qtuning.models.families import ARCHITECTURES

    disable_progress_bar()
    folder = Path(folder)
    tokenizers = {"encoder": _wordpiece, "encoder-decoder": _unigram, "decoder": _byte_level}
    tokenizer = tokenizers[ARCHITECTURES[family]](family)
    config = AutoConfig.for_model(
        family, vocab_size=tokenizer.get_vocab_size(), pad_token_id=0, **CONFIGS[family] | changes
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = getattr(transformers, FAMILIES[ARCHITECTURES[family]].auto_class).from_config(config)
        if family == "modernbert":  # It is drawn by `trunc_normal_`, whose numbers depend on the version of torch.
            torch.manual_seed(0)
            for weight in model.parameters():
                if weight.dim() > 1:
                    torch.nn.init.normal_(weight, std=config.initializer_range)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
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


def tiny_tags(rows=32, seed=0):
    """Each text has the topics of its words as labels: none, one, two or all three."""
    rng, table = random.Random(seed), []
    for row in range(rows):
        labels = [topic for place, topic in enumerate(TOPICS) if row >> place & 1]
        words = [word for topic in labels for word in rng.sample(TOPICS[topic], 2)] + rng.sample(FILLER, 3)
        table.append({"text": " ".join(rng.sample(words, len(words))), "labels": labels})
    return table


def tiny_entities(rows=24, seed=0):
    """Each run of words of one topic is an entity with that topic as its label. Every fourth row has none."""
    rng, table = random.Random(seed), []
    for row in range(rows):
        text, entities = rng.choice(FILLER), []
        for topic in rng.sample(sorted(TOPICS), row % 4):
            words = " ".join(rng.sample(TOPICS[topic], rng.randint(1, 2)))
            entities.append({"start": len(text) + 1, "end": len(text) + 1 + len(words), "label": topic})
            text = f"{text} {words} {rng.choice(FILLER)}"
        table.append({"text": " ".join([text, *rng.sample(FILLER, 2)]), "entities": entities})
    return pa.Table.from_pylist(table, schema_of(("text", "entities")))


def tiny_generation(rows=24, seed=0, pairs=False):
    """The target is a text's first word, and in every other row its label too."""
    table = tiny_task(rows, seed, pairs)
    rows = enumerate(table.to_pylist())
    targets = [" ".join([row["text"].split()[0], row["label"]][: 1 + number % 2]) for number, row in rows]
    return table.drop_columns("label").append_column("target", pa.array(targets))


def tiny_text(rows=24, seed=0):
    return tiny_task(rows, seed).drop_columns("label")


def _unigram(_family):
    """As T5's: it lacks most characters, and its end token is a piece like any other."""
    pieces = ["<pad>", "<unk>", "</s>", "▁", *(f"▁{word}" for word in WORDS), *CHARACTERS]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=1))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])
    return tokenizer


def _byte_level(family):
    """As GPT-2's. LLaMA's also puts a token in front of every text."""
    words = [*WORDS, *(f"Ġ{word}" for word in WORDS), "Answer"]
    pieces = list(dict.fromkeys(["<pad>", "<s>", "</s>", *words, *sorted(pre_tokenizers.ByteLevel.alphabet())]))
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(pieces[:3])
    if family == "llama":
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def _wordpiece(family):
    second_type = int(family == "bert")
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
