"""The head of recipe 2, on features whose truth is known: Gaussian clouds in more dimensions than there are rows."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn.functional import linear

from qtuning.learning.metrics import calibration_error
from qtuning.readouts.head.calibration import fit_sharpness
from qtuning.readouts.head.discriminant import Rows, fit_discriminant
from qtuning.readouts.head.folds import Folds
from qtuning.readouts.head.tag_ridge import TagRidge
from qtuning.readouts.topics import fit_topics
from qtuning.settings.recipes import DiscriminantRules, TagRules, TopicRules

WIDTH, RULES = 300, DiscriminantRules()


def clouds(labels, seed, apart=0.3):
    """Draws rows by the number of each label's."""
    torch.manual_seed(seed)
    centres = 1 + apart * torch.randn(labels, WIDTH)
    spread = torch.linspace(2, 0.2, WIDTH)

    def draw(sizes):
        truth = torch.arange(labels).repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
        return Rows((centres[truth] + spread * torch.randn(len(truth), WIDTH)) / 22, truth, torch.empty(0, WIDTH))

    return draw


def recall(train, test):
    right = linear(test.features, *fit_discriminant(train, RULES)).argmax(dim=1) == test.truth
    return right.float().mean().item()


@pytest.mark.parametrize("sizes", [(300, 3), (1000, 10, 10), (200, 200, 4), (50, 1, 1), (200, *[4] * 19)])
def test_more_rows_of_one_label_do_not_ruin_another(sizes):
    gains = []
    for seed in range(4):
        draw = clouds(len(sizes), seed)
        test = draw([100] * len(sizes))
        gains.append(recall(draw(sizes), test) - recall(draw([min(sizes)] * len(sizes)), test))
    assert np.mean(gains) > -0.03


def test_a_fold_cannot_score_a_row_by_its_own_label():
    rows = clouds(4, 0, apart=0.0)([40] * 4)
    scores, truth = Folds(rows, RULES).unseen_scores(1000)
    assert recall(rows, rows) > 0.8 and (scores.argmax(dim=1) == truth).float().mean() < 0.35


@pytest.mark.parametrize("apart", [0.0, 0.15, 0.25])
def test_probabilities_from_the_folds_hold_on_new_rows(apart):
    draw = clouds(4, 0, apart)
    train, test = draw([50] * 4), draw([500] * 4)
    sharpness = fit_sharpness(*Folds(train, RULES).unseen_scores(1000))
    shares, best = (sharpness * linear(test.features, *fit_discriminant(train, RULES))).softmax(dim=1).max(dim=1)
    assert calibration_error(shares.numpy(), (best == test.truth).numpy()) < 0.08


@pytest.mark.parametrize("keep", [0.8, 0.95, 1])
@pytest.mark.parametrize("validation", [0, 100])
def test_the_floor_keeps_its_share_of_new_rows_and_flags_other_topics(keep, validation):
    other, draw = clouds(1, 1, apart=2.0)([200]), clouds(3, 0)
    train, unseen, test = draw([100] * 3), draw([validation] * 3), draw([1000] * 3)
    topics = fit_topics(train.features, train.truth[:, None].tolist(), unseen.features, 1, keep, TopicRules())
    assert 1 - np.mean(topics.unsure(test.features)) == pytest.approx(keep, abs=0.05)
    assert np.mean(topics.unsure(other.features)) == pytest.approx(float(keep < 1), abs=0.02)


def test_another_topic_is_flagged_though_its_last_layer_lies_on_a_label():
    torch.manual_seed(0)
    topic, other, *labels = torch.eye(64)[:5]
    truth = torch.arange(90) % 3
    centres = torch.stack(labels)[truth]
    rows = torch.cat([topic.expand(90, -1), centres], dim=1) + 0.06 * torch.randn(90, 128)
    topics = fit_topics(rows, truth[:, None].tolist(), rows[:0], 2, 0.95, TopicRules())
    assert all(topics.unsure(torch.cat([(0.6 * topic + 0.8 * other).expand(90, -1), centres], dim=1)))


def test_a_row_with_several_labels_is_scored_by_a_ridge_regression_on_the_others():
    torch.manual_seed(0)
    features, truth, rules = torch.randn(14, 20), (torch.rand(14, 3) < 0.4).float(), TagRules()
    head = TagRidge(features, truth, torch.empty(0, 20), rules)
    table = torch.nn.functional.pad(features - features.mean(dim=0), (0, 1), value=1)
    ridge = Ridge(rules.penalty, fit_intercept=False).fit(table[1:], truth[1:] - truth.mean(dim=0))
    expected = head.slope * head.scales * (torch.tensor(ridge.predict(table[:1])) + truth.mean(dim=0)) + head.shift
    for found in (head.unseen_logits()[:1], head.scores(features[:1], [0])):
        torch.testing.assert_close(found, expected.float(), atol=2e-3, rtol=0)
    torch.testing.assert_close(linear(features, *head.head()), head.scores(features, [None] * 14), atol=2e-3, rtol=0)
