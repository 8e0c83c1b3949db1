"""The model card. Users' text goes only into indented blocks, where Markdown leaves it as text."""

import json
from collections.abc import Iterable, Sequence

from qtuning.exports.export import Manifest
from qtuning.models.families import FAMILIES
from qtuning.models.tokens.frames import ANSWER_MARKER
from qtuning.records import Scores
from qtuning.results import Provenance
from qtuning.tasks.kinds import KINDS


def model_card(manifest: Manifest, step: Provenance, labels: Sequence[str], paired: bool, not_peft: str | None) -> str:
    example = '["a text"], ["its second text"]' if paired else '["a text"]'
    usage = [
        "This folder holds its prompt, not the model.",
        f'```python\nimport qtuning\n\nqtuning.Export("path/to/this/folder").predict({example})\n```',
    ]
    peft = [f"This is not a PEFT adapter. {not_peft}"] if not_peft else _peft_usage(step, paired)
    return _card(manifest, step, labels, "qtuning" if not_peft else "peft", usage, ["## PEFT", *peft])


def onnx_card(manifest: Manifest, step: Provenance, labels: Sequence[str], usage: list[str]) -> str:
    setup = [
        "`model.onnx` holds the model, the prompt and the head. Run these lines in this folder, after",
        "    pip install onnxruntime tokenizers numpy",
    ]
    return _card(manifest, step, labels, "onnx", [*setup, *usage], [])


def _card(
    manifest: Manifest, step: Provenance, labels: Sequence[str], library: str, usage: list[str], more: list[str]
) -> str:
    model, scores = step.model, step.scores
    front = {"library_name": library, "tags": ["q-tuning"]} | ({} if model.local else {"base_model": model.id})
    measures = [(name, f"{value:.4f}") for name, value in scores.metrics.items()]
    if step.untuned_score is not None:
        measures.append((f"{scores.metric} with no prompt", f"{step.untuned_score:.4f}"))
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in front.items()), "---"]),
        f"# `{step.task}`",
        f"A task of the kind `{step.kind}`, which a frozen model learned by Q-Tuning.",
        *usage,
        *(["## Labels", _block((str(number), label) for number, label in enumerate(labels))] if labels else []),
        "## Scores",
        _basis(scores)
        + (f" Another {scores.left_out} were left out, since they are also in training." if scores.left_out else ""),
        *([_block(measures)] if measures else []),
        *(_block([("warning:", text)]) for text in step.training.warnings),
        "## Lineage",
        "The prompt was trained on top of the stream's earlier prompts, so their data has shaped it too.",
        _block(_lineage(manifest, step)),
        "## Settings",
        _block((key, json.dumps(value)) for key, value in step.settings.items()),
        *more,
    ]
    return "\n\n".join(parts) + "\n"


def _basis(scores: Scores) -> str:
    if scores.score is None:
        return "It has no score, since it had no labelled row to test on."
    if scores.estimated:
        return f"It had no test rows. These are estimates, by cross-validation on its {scores.rows} training rows."
    return f"On the task's {scores.rows} test rows, when it was learned."


def _lineage(manifest: Manifest, step: Provenance) -> list[tuple[str, str]]:
    """A card gets published, so it names no person and no path. The revision's hash leads an auditor to those."""
    return [
        ("model", f"{'a local folder' if step.model.local else step.model.id} at {step.model.commit}"),
        ("revision", f"{manifest.revision}, hash {manifest.revision_hash}"),
        ("step", step.step + (f", after {step.parent}" if step.parent else "")),
        ("arrival", str(step.arrival)),
        *([("edit", step.edit.changes.describe())] if step.edit else []),
        *((split, f"{step.rows[split]} rows, SHA-256 {digest}") for split, digest in step.data.items()),
        ("snapshot", f"SHA-256 {step.snapshot}"),
        *step.versions.items(),
    ]


def _peft_usage(step: Provenance, paired: bool) -> list[str]:
    family, kind = FAMILIES[step.model.family], KINDS[step.kind]
    decoder, loader = family.one_sequence, family.auto_class.replace("Auto", "AutoPeft")
    if kind.is_plain:
        framing = "The input is the text, behind the model's begin token." if decoder else "The input is the text."
    elif decoder:
        rest = "a newline, the second text and " * paired + f"`{json.dumps(ANSWER_MARKER)}`"
        framing = f"The input is the text's encoding, then {rest}, tokenised apart and with no special tokens."
    else:
        framing = "The input is the tokenizer's own encoding of the text" + " and the second text" * paired + "."
    if kind.has_labels:
        framing += " qtuning answers with the likeliest label. Free decoding may write other words."
    return [
        "This folder is a PEFT adapter too. On the same tokens it gives the same logits.",
        f'```python\nfrom peft import {loader}\n\nmodel = {loader}.from_pretrained("path/to/this/folder")\n```',
        framing,
    ]


def _block(rows: Iterable[tuple[str, str]]) -> str:
    """A value that holds a line break, or anything else unprintable, is shown as a JSON string."""
    shown = [(name, value if value.isprintable() else json.dumps(value)) for name, value in rows]
    width = max(len(name) for name, _ in shown)
    return "\n".join(f"    {name:{width}}  {value}" for name, value in shown)
