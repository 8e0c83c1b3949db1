import torch

from qtuning.prompts.composer import Composer


def composer_after(prompts, width, **options):
    torch.manual_seed(0)
    prefix, queue, tokens = (torch.randn(count, width) for count in (10, prompts * 10, 10))
    return prefix, queue, Composer(prefix, queue, tokens, scale=0.5, mlp=True, aggregation=True, **options)


def test_four_tasks_at_width_1024_count_52264_numbers():
    *_, composer = composer_after(3, 1024)
    assert sum(part.numel() for part in (composer.grown_queue(), composer.prefix, composer.u, composer.v)) == 52_264


def test_the_model_reads_the_prefix_then_the_weighted_queue_and_the_queue_stays_unweighted():
    prefix, older, composer = composer_after(2, 8)
    with torch.no_grad():
        for parameter in (composer.u, composer.v, composer.mlp[-1].weight):
            parameter.normal_()
    queue = composer.grown_queue()
    assert torch.equal(queue[:20], older)
    torch.testing.assert_close(queue[20:], 0.5 * (composer.embedding + composer.mlp(composer.embedding)))
    weighted = torch.einsum("r,f,rf->rf", composer.u, composer.v, queue)
    torch.testing.assert_close(composer().tokens, torch.cat([prefix, weighted]))


def test_aggregation_starts_at_one():
    _, older, composer = composer_after(2, 8)
    assert torch.equal(composer().tokens[10:30], older)


def test_each_prompt_has_one_attention_bias_and_its_influence_reports_it():
    *_, composer = composer_after(2, 8, attention_bias=torch.arange(4.0).repeat(2, 3, 1))
    assert composer().attention_bias[1, 2].tolist() == [0] * 10 + [1] * 10 + [2] * 10 + [3] * 10
    influences = composer.influences(("a", "b", "c"))
    assert [(one.source, one.weight, one.gate) for one in influences] == [("a", 1, 1), ("b", 1, 2), ("c", 1, 3)]
