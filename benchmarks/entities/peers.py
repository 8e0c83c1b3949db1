"""Token classification with LoRA, and a CRF on word features. Each takes training rows and gives a predictor."""

import re
import tempfile
from collections.abc import Callable

import torch

Rows = list[dict]
Predictor = Callable[[list[str]], list[list[dict]]]

LORA_UPDATES, LORA_BATCH, LORA_RANK = 120, 16, 8
_WORD = re.compile(r"[^\W\d_]+|\d+|\S")


def words(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _WORD.finditer(text)]


def tags_of(row: dict) -> list[str]:
    spans = words(row["text"])
    tags = ["O"] * len(spans)
    for entity in row["entities"]:
        inside = [n for n, (start, end) in enumerate(spans) if start < entity["end"] and end > entity["start"]]
        for n in inside:
            tags[n] = f"{'B' if n == inside[0] else 'I'}-{entity['label']}"
    return tags


def entities_of(text: str, tags: list[str]) -> list[dict]:
    found: list[dict] = []
    for (start, end), tag, before in zip(words(text), tags, ["O", *tags], strict=False):
        if tag[0] == "I" and tag[2:] == before[2:]:
            found[-1]["end"] = end
        elif tag != "O":
            found.append({"start": start, "end": end, "label": tag[2:]})
    return found


def word_crf(train: Rows, l1: float, l2: float) -> Predictor:
    """CRFsuite, on each word's spelling, affixes and shape, and those of two words on either side."""
    import pycrfsuite

    def features(text: str) -> list[list[str]]:
        own = []
        for word in (text[start:end] for start, end in words(text)):
            shape, low = (
                re.sub(r"(.)\1+", r"\1", re.sub(r"\d", "0", re.sub("[a-z]", "x", re.sub("[A-Z]", "X", word)))),
                word.lower(),
            )
            own.append([f"word={low}", f"shape={shape}", f"start={low[:3]}", f"end2={low[-2:]}", f"end3={low[-3:]}"])
        padded = [["edge"]] * 2 + own + [["edge"]] * 2
        return [
            ["bias", *own[n], *(f"{shift}:{one}" for shift in (-2, -1, 1, 2) for one in padded[n + 2 + shift][:2])]
            for n in range(len(own))
        ]

    trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for row in train:
        trainer.append(features(row["text"]), tags_of(row))
    trainer.set_params({"c1": l1, "c2": l2, "max_iterations": 100, "feature.possible_transitions": True})
    with tempfile.NamedTemporaryFile() as file:
        trainer.train(file.name)
        tagger.open(file.name)
    return lambda texts: [entities_of(text, tagger.tag(features(text))) for text in texts]


def lora(train: Rows, model_id: str, prefix: str, rate: float, *, bfloat16: bool) -> Predictor:
    """LoRA on every linear layer, with a linear head on each word's first token, and decoded by Viterbi."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    names = [
        "O",
        *(f"{p}-{label}" for label in sorted({e["label"] for r in train for e in r["entities"]}) for p in "BI"),
    ]
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    model = AutoModelForTokenClassification.from_pretrained(model_id, num_labels=len(names))
    config = LoraConfig(
        task_type="TOKEN_CLS", r=LORA_RANK, lora_alpha=16, target_modules=["query", "key", "value", "dense"]
    )
    model = get_peft_model(model, config).train()

    def word_logits(texts: list[str]) -> list[torch.Tensor]:
        batch = tokenizer([prefix + text for text in texts], padding=True, return_tensors="pt")
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            logits = model(**batch).logits.float()
        firsts = [
            [batch.char_to_token(n, len(prefix) + start) or 0 for start, _ in words(t)] for n, t in enumerate(texts)
        ]
        return [own[places] for own, places in zip(logits, firsts, strict=True)]

    optimiser = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda n: min((n + 1) / 10, 2 - 2 * n / LORA_UPDATES, 1))
    for _ in range(LORA_UPDATES):
        batch = [train[n] for n in torch.randperm(len(train))[:LORA_BATCH]]
        truth = torch.tensor([names.index(tag) for row in batch for tag in tags_of(row)])
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(torch.cat(word_logits([row["text"] for row in batch])), truth).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    model.eval()
    illegal = torch.tensor([[-1e4 * (to[0] == "I" and to[2:] != of[2:]) for to in names] for of in names])

    def best_tags(logits: torch.Tensor) -> list[str]:
        scores, paths = illegal[0] + logits[0], [[name] for name in names]
        for emission in logits[1:]:
            scores, previous = (scores[:, None] + illegal).max(dim=0)
            scores, paths = scores + emission, [[*paths[of], name] for of, name in zip(previous, names, strict=True)]
        return paths[scores.argmax()]

    @torch.no_grad()
    def predict(texts: list[str]) -> list[list[dict]]:
        return [entities_of(text, best_tags(own)) for text, own in zip(texts, word_logits(texts), strict=True)]

    return predict
