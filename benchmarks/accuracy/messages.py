"""Real messages: a task's held-out rows inside a mail or behind a legal notice, very short texts, and other topics.

    python -m benchmarks.accuracy.messages DATA

Each task has 20 training rows a label. The mails and the notices are model-written, and differ between the splits. A
variant is as in `benchmarks.accuracy.few_rows`, or `pool`: the labels' names, and the same texts with no labels.
"""

import random
import re
from collections import Counter
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path
from statistics import fmean

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from benchmarks.accuracy.few_rows import EMOTIONS, INTENTS, folder_of, varied
from benchmarks.accuracy.tasks import ordinary
from benchmarks.common.data import Dataset, read_rows, read_task
from benchmarks.common.runs import arguments, load_encoder, resume
from qtuning.inference.answerer import Answerer
from qtuning.models.encoder import Encoder
from qtuning.models.presets import new_settings
from qtuning.models.shared_layers import caching_shared_layers
from qtuning.readouts.encoder.learner import label_words
from qtuning.tasks.label_names import names_table
from qtuning.tasks.labels import labels_of
from qtuning.training.task import Task
from qtuning.training.train import train

TASKS = (*INTENTS, EMOTIONS[0], "sst2", "ag_news")
ROWS = 100
MAILS = {
    "validation": (
        "Hi team,\n\n{}\n\nThanks,\nJohn Smith\nAcme Ltd",
        "Hello, I hope you are well. {} Kind regards, Maria",
        "Dear Sir or Madam,\n{}\nYours faithfully,\nP. Okafor\nSent from my iPhone",
    ),
    "test": (
        "Hello support,\n\n{}\n\nBest regards,\nAnna Berg\nOffice Manager, Northwind GmbH",
        "Good morning! {} Many thanks in advance, Tom",
        "Hi there,\n{}\nCheers,\nLi Wei\n+44 20 7946 0000",
    ),
}
NOTICES = {
    "validation": (
        "This message and any attachments are confidential and may be legally privileged. If you are not the intended "
        "recipient, please notify the sender at once and delete it from your system. Any unauthorised use, disclosure "
        "or copying is strictly prohibited. We accept no liability for damage caused by viruses. Opinions are those "
        "of the author and do not represent the company. Communications may be monitored as the law permits.\n"
    ),
    "test": (
        "NOTICE: The information in this electronic transmission is intended solely for the addressee. Access by "
        "anyone else is not authorised, and no privilege is waived by a mistaken delivery. Nothing in it forms a "
        "contract or an offer unless a director confirms so in writing. We process personal data in line with our "
        "privacy policy, which is available on request. Registered in England and Wales under number 01234567.\n"
    ),
}
FOREIGN_NOTICES = {
    "validation": (
        "Diese E-Mail enthält vertrauliche Informationen. Wenn Sie nicht der richtige Adressat sind, informieren Sie "
        "bitte sofort den Absender und vernichten Sie diese Mail. Das unerlaubte Kopieren ist nicht gestattet.\n"
    ),
    "test": (
        "Ce message et ses pièces jointes sont confidentiels et destinés au seul destinataire. Toute diffusion sans "
        "autorisation est interdite. Si vous le recevez par erreur, merci de le détruire et de nous en avertir.\n"
    ),
}
PAGE = 7
"""So many paragraphs of the notice make a page of about 3,000 characters."""


def keywords(task: Dataset, row: dict[str, str]) -> str:
    """The row's two content words that its label's training rows use most, as in `card stolen`."""

    def words(text: str) -> list[str]:
        return [
            word for word in dict.fromkeys(re.findall(r"[a-z]{3,}", text.lower())) if word not in ENGLISH_STOP_WORDS
        ]

    own = (known["text"] for known in task.train.to_pylist() if known["label"] == row["label"])
    counts = Counter(word for text in own for word in words(text))
    kept = sorted(words(row["text"]), key=lambda word: -counts[word])[:2]
    return " ".join(word for word in words(row["text"]) if word in kept) or row["text"]


def in_mails(texts: list[str], split: str) -> list[str]:
    return [mail.format(text) for mail, text in zip(cycle(MAILS[split]), texts)]


def other_topics(data: Path, name: str, split: str) -> dict[str, list[str]]:
    """News and film reviews or else bank requests, CLINC150's out-of-scope requests, and its labels' names."""

    def drawn(path: str, count: int, column: str = "text") -> list[str]:
        values = sorted({row[column] for row in read_rows(data / path)})
        return random.Random(split).sample(values, count)

    scope = "intents/off_topic/clinc150.jsonl" if split == "test" else "intents/tuning/clinc150_off_topic.jsonl"
    return {
        "other_domain": list(ordinary(folder_of(data, name).parent.name, name, data, split).off_topic),
        "out_of_scope": drawn(scope, ROWS),
        "out_of_scope_mail": in_mails(drawn(scope, ROWS), split),
        "short_off_topic": label_words(drawn("intents/clinc150/train.jsonl", ROWS, "label")),
    }


def measure(encoder: Encoder, data: Path, split: str, name: str, variant: str) -> dict[str, float]:
    task = read_task(folder_of(data, name), 20, 0, split)
    rows = task.held_out.to_pylist()[:ROWS]
    on_topic = {
        "plain": [row["text"] for row in rows],
        "mail": in_mails([row["text"] for row in rows], split),
        "notice": [f"{NOTICES[split] * PAGE}\n{row['text']}" for row in rows],
        "foreign": [f"{FOREIGN_NOTICES[split] * 2}\n{row['text']}" for row in rows],
        "short": [keywords(task, row) for row in rows],
    }
    learned = Task(name, "classification", task.train)
    if variant == "pool":
        names = names_table(dict.fromkeys(labels_of(task.train), ""))
        learned = replace(learned, train=task.train[:0], names=names, pool=task.train.select(["text"]))
    with varied("default" if variant == "pool" else variant) as changes:
        trained = train(encoder, None, learned, new_settings(encoder.pin, changes))
        answerer, found = Answerer(encoder, trained.snapshot), {}
        for form, texts in (
            on_topic | {"names": label_words(labels_of(task.train))} | other_topics(data, name, split)
        ).items():
            answers = answerer.answer(texts)
            found[f"{form}_unsure"] = fmean(answer["unsure"] for answer in answers)
            if form in on_topic:
                found[f"{form}_accuracy"] = fmean(
                    a["label"] == row["label"] for a, row in zip(answers, rows, strict=True)
                )
    return found


def main() -> None:
    parser = arguments(__doc__, "messages.jsonl")
    parser.add_argument("--variants", nargs="+", default=["default", "pool"])
    args = parser.parse_args()
    encoder = load_encoder(args)
    for name in TASKS:
        with caching_shared_layers():
            resume(args, product([args.split], [name], args.variants), lambda *run: measure(encoder, args.data, *run))


if __name__ == "__main__":
    main()
