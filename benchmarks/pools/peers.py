"""Two other ways to classify from labels' names alone."""

import tempfile
from collections.abc import Callable
from functools import cache

import torch

from qtuning.models.pins import DEFAULT_MODEL
from qtuning.tasks.label_names import label_texts

Predictor = Callable[[list[str], list[str]], list[str]]
"""From the labels and some texts to each text's label."""

NLI_MODEL = "facebook/bart-large-mnli"
SETFIT_UPDATES = 30


def setfit_templates(labels: list[str], texts: list[str]) -> list[str]:
    """As in SetFit's guide to zero-shot classification: 8 copies of "This sentence is NAME" for each label."""
    import setfit

    rows = setfit.get_templated_dataset(candidate_labels=label_texts(labels, None), sample_size=8)
    rows = rows.map(lambda row: {"text": f"query: {row['text']}"})
    model = setfit.SetFitModel.from_pretrained(DEFAULT_MODEL, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        arguments = setfit.TrainingArguments(folder, max_steps=SETFIT_UPDATES, save_strategy="no", report_to="none")
        setfit.Trainer(model=model, args=arguments, train_dataset=rows).train()
    return [labels[int(number)] for number in model.predict([f"query: {text}" for text in texts])]


@cache
def _nli() -> tuple:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(NLI_MODEL, dtype=torch.bfloat16)
    return AutoTokenizer.from_pretrained(NLI_MODEL), model.eval()


@torch.no_grad()
def entailment(labels: list[str], texts: list[str]) -> list[str]:
    """As transformers' zero-shot pipeline: the label whose "This example is NAME." the text entails most."""
    (tokenizer, model), found = _nli(), []
    claims = [f"This example is {name}." for name in label_texts(labels, None)]
    for text in texts:
        logits = model(**tokenizer([text] * len(claims), claims, padding=True, return_tensors="pt")).logits
        found.append(labels[logits[:, model.config.label2id["entailment"]].argmax()])
    return found
