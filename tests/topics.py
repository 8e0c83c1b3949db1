"""Tiny tasks with no word in common, so that even a random model can tell whose a text is."""

import random

from tests.tiny import TOPICS


def topic_rows(topic, count=24, seed=0):
    """The label says which half of the topic's words a text has."""
    rng, words = random.Random(f"{topic}{seed}"), TOPICS[topic]
    halves = {"first": words[:3], "second": words[3:]}
    labels = [[*halves][row % 2] for row in range(count)]
    return [{"text": " ".join(rng.choices(halves[label], k=rng.randint(4, 9))), "label": label} for label in labels]


def topic_texts(topic, count, seed=1):
    return [row["text"] for row in topic_rows(topic, count, seed)]
