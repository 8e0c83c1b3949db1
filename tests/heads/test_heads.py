"""The heads, on features whose truth is known: Gaussian clouds in more dimensions than there are rows."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from qtuning.heads.calibration import fit_logit_scale, fit_tempered_prior
from qtuning.heads.discriminant import fit_discriminant, fit_folds
from qtuning.heads.linear import TrainingSet
from qtuning.heads.off_topic import fit_off_topic
from qtuning.heads.ridge import PENALTY, fit_ridge, self_trained
from qtuning.metrics.scores import calibration_error

WIDTH = 300


def training_set(features, targets, groups=None, weights=None):
    groups = torch.arange(len(features)) if groups is None else groups
    weights = torch.ones(len(features)) if weights is None else weights
    return TrainingSet(features, targets, weights, groups, features[:0])


def out_of_fold(data):
    return fit_folds(data).scores(data.features, data.groups)


def off_topic(data, validation, layers=1, keep=0.95, short=()):
    labels = data.targets[:, None].tolist()
    return fit_off_topic(data.features, labels, data.groups, validation, layers=layers, keep=keep, short=short)


def clouds(labels, seed, apart=0.3):
    """Draws rows by the number of each label's."""
    torch.manual_seed(seed)
    centres = 1 + apart * torch.randn(labels, WIDTH)
    spread = torch.linspace(2, 0.2, WIDTH)

    def draw(sizes):
        truth = torch.arange(labels).repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
        return training_set((centres[truth] + spread * torch.randn(len(truth), WIDTH)) / 22, truth)

    return draw


def recall(train, test):
    right = fit_discriminant(train)(test.features).argmax(dim=1) == test.targets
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
    assert recall(rows, rows) > 0.8 and (out_of_fold(rows).argmax(dim=1) == rows.targets).float().mean() < 0.35


def test_a_fold_holds_out_a_whole_group_unless_a_label_has_no_other():
    rows = clouds(4, 0, apart=0.0)([20, 20, 20, 1])
    copies = training_set(rows.features.repeat(3, 1), rows.targets.repeat(3), rows.groups.repeat(3))
    assert (out_of_fold(copies).argmax(dim=1) == copies.targets).float().mean() < 0.45
    assert torch.equal(fit_folds(copies).held_out(copies.groups), copies.targets != 3)


def test_small_weights_mute_wrong_labels_and_do_not_tilt_the_priors():
    draw = clouds(3, 0)
    rows, test, wrong = draw([40] * 3), draw([200] * 3), torch.arange(120) % 2 == 0
    targets = torch.where(wrong, (rows.targets + 1) % 3, rows.targets)
    muted = training_set(rows.features, targets, weights=torch.where(wrong, 0.01, 2.0))
    assert recall(training_set(rows.features, targets), test) < 0.6 < 0.85 < recall(muted, test)
    light = training_set(rows.features, rows.targets, weights=torch.where(rows.targets == 0, 0.02, 1.5))
    assert recall(light, test) == pytest.approx(recall(rows, test), abs=0.03)


@pytest.mark.parametrize("apart", [0.0, 0.15, 0.25])
def test_probabilities_from_the_folds_hold_on_new_rows(apart):
    draw = clouds(4, 0, apart)
    train, test = draw([50] * 4), draw([500] * 4)
    scale = fit_logit_scale(out_of_fold(train), train.targets)
    shares, best = (scale * fit_discriminant(train)(test.features)).softmax(dim=1).max(dim=1)
    assert calibration_error(shares.numpy(), (best == test.targets).numpy()) < 0.08


@pytest.mark.parametrize("keep", [0.8, 0.95, 1])
@pytest.mark.parametrize("validation", [0, 100])
def test_the_threshold_keeps_its_share_of_new_rows_and_flags_other_topics(keep, validation):
    other, draw = clouds(1, 1, apart=2.0)([200]), clouds(3, 0)
    train, unseen, test = draw([100] * 3), draw([validation] * 3), draw([1000] * 3)
    detector = off_topic(train, unseen.features, keep=keep)
    assert 1 - np.mean(detector.unsure(test.features)) == pytest.approx(keep, abs=0.05)
    assert np.mean(detector.unsure(other.features)) == pytest.approx(float(keep < 1), abs=0.02)


def test_another_topic_is_flagged_though_its_last_layer_lies_on_a_label():
    torch.manual_seed(0)
    topic, other, *labels = torch.eye(64)[:5]
    truth = torch.arange(90) % 3
    centres = torch.stack(labels)[truth]
    rows = torch.cat([topic.expand(90, -1), centres], dim=1) + 0.06 * torch.randn(90, 128)
    detector = off_topic(training_set(rows, truth), rows[:0], layers=2)
    assert all(detector.unsure(torch.cat([(0.6 * topic + 0.8 * other).expand(90, -1), centres], dim=1)))


def test_length_is_ignored_just_as_far_as_short_texts_on_the_topic_need():
    draw, brevity = clouds(3, 0), torch.randn(WIDTH) / 22
    train, ignored = draw([100] * 3), []
    for by in (0, 1, 3):
        known, new = (draw([100] * 3).features + by * brevity for _ in range(2))
        detector = off_topic(train, train.features[:0], short=[known])
        assert np.mean(detector.unsure(new)) < 0.4
        ignored.append(float(detector.ignored.square().sum()))
        lenient = off_topic(train, train.features[:0], keep=1, short=[known])
        assert torch.equal(lenient.ignored, detector.ignored)
    assert 0 == ignored[0] < ignored[1] < ignored[2]
    assert all(off_topic(train, train.features[:0]).unsure(new))
    assert all(detector.unsure(clouds(1, 1, apart=2.0)([50]).features + by * brevity))


def test_with_many_labels_what_varies_within_all_of_them_does_not_hide_another_topic():
    torch.manual_seed(0)
    centres, style = 1 + 0.3 * torch.randn(21, WIDTH), torch.randn(2, WIDTH)

    def texts(labels):
        return centres[labels] + 0.3 * torch.randn(len(labels), WIDTH) + 0.5 * torch.randn(len(labels), 2) @ style

    truth = torch.arange(400) % 20
    train, other = training_set(texts(truth), truth), texts([20] * 200)
    detector = off_topic(train, other[:0], short=[texts(truth)])
    assert np.mean(off_topic(train, other[:0]).unsure(other)) < 0.5 < 0.95 < np.mean(detector.unsure(other))
    assert np.mean(detector.unsure(texts(truth))) < 0.15


def test_a_twin_under_another_label_does_not_raise_the_threshold_for_unsure():
    draw = clouds(3, 0)
    train, test = draw([15] * 3), draw([300] * 3)
    twins = training_set(
        train.features.repeat(2, 1), torch.cat([train.targets, 2 - train.targets]), train.groups.repeat(2)
    )
    assert np.mean(off_topic(twins, train.features[:0]).unsure(test.features)) < 0.15


@pytest.mark.parametrize("copies", [1, 3])
def test_an_example_with_several_labels_is_scored_by_a_ridge_regression_on_the_other_groups(copies):
    torch.manual_seed(0)
    features, targets, weights = torch.randn(14, 20), (torch.rand(14, 3) < 0.4).float(), torch.rand(14) + 0.5
    groups = torch.arange(14).repeat(copies)
    found = fit_ridge(training_set(features[groups], targets[groups], groups, weights[groups] / copies))
    table, rates = torch.nn.functional.pad(features - features.mean(dim=0), (0, 1), value=1), targets.mean(dim=0)
    ridge = Ridge(PENALTY, fit_intercept=False).fit(table[1:], targets[1:] - rates, weights[1:])
    expected = found.slopes * (torch.tensor(ridge.predict(table[:1])).float() + rates) + found.shift
    torch.testing.assert_close(found.held_out_logits(features[:1], groups[:1]), expected, atol=2e-3, rtol=0)
    outside = found.held_out_logits(features, torch.full((14,), -1))
    torch.testing.assert_close(found.head()(features), outside, atol=2e-3, rtol=0)


def test_a_pool_improves_a_ridge_head_with_few_rows():
    torch.manual_seed(0)
    directions = torch.randn(4, WIDTH)

    def draw(rows):
        targets = (torch.rand(rows, 4) < 0.3).float()
        return (targets @ directions + 2.5 * torch.randn(rows, WIDTH)) / 45, targets

    data, (pool, _), (fresh, truth) = training_set(*draw(24)), draw(600), draw(1000)
    ridge = fit_ridge(data)
    before, after = (
        torch.nn.functional.binary_cross_entropy_with_logits(head(fresh), truth)
        for head in (ridge.head(), self_trained(ridge, data, pool))
    )
    assert after < 0.9 * before


def test_the_prior_of_uneven_labels_is_tempered_where_rare_ones_would_vanish_and_accuracy_holds():
    found = []
    for seed in range(8):
        draw, sizes = clouds(3, seed, apart=0.35), torch.tensor([100, 4, 4])
        train, test = draw(sizes.tolist()), draw([200] * 3)
        held_out, scores = out_of_fold(train), fit_discriminant(train)(test.features)
        fits = fit_tempered_prior(held_out, train.targets, sizes), (fit_logit_scale(held_out, train.targets), 1)
        right = [(scale * scores + weight * sizes.log()).argmax(dim=1) == test.targets for scale, weight in fits]
        found.append(torch.stack([test.targets.bincount(one.float()) / 200 for one in right]))
    tempered, whole = torch.stack(found).mean(dim=0)
    assert tempered[1:].mean() > whole[1:].mean() + 0.03
    assert (tempered - whole) @ (sizes / sizes.sum()) > -0.01


@pytest.mark.parametrize("held_out", [(900, 100), (500, 500)])
@pytest.mark.parametrize("apart", [0.0, 1.0])
def test_exact_likelihoods_keep_the_prior_whatever_the_frequencies_of_the_held_out_rows(held_out, apart):
    torch.manual_seed(0)
    targets = torch.arange(2).repeat_interleave(torch.tensor(held_out))
    centres = torch.tensor([-apart, apart])
    scores = -((centres[targets] + torch.randn(len(targets)))[:, None] - centres).square() / 2
    assert fit_tempered_prior(scores, targets, torch.tensor([90, 10])).prior_weight >= (0.8 if apart else 1)


def test_a_piece_counts_by_its_topic_and_not_by_being_unlike_boilerplate():
    topic, other_topic, style, foreign = torch.eye(40)[:4]
    noise = 0.02 * torch.randn(40, 40, generator=torch.Generator().manual_seed(0))
    rows = torch.cat([topic.expand(20, -1), other_topic.expand(20, -1)]) + style + noise
    closing = topic + 2 * style
    detector = fit_off_topic(
        rows, [[0]] * 20 + [[1]] * 20, torch.arange(40), rows[:0], layers=1, keep=0.95, boilerplate=[closing[None]]
    )
    pieces = torch.stack([topic + style, closing, foreign + topic - style / 2])
    question, *others = detector.relevance(pieces, detector.similarity(pieces))
    assert all(question > other + 5 for other in others)
