import torch

from qtuning.learning.composer import Composer
from qtuning.learning.memory import Memory


def composer_after(prompts, width, **options):
    torch.manual_seed(0)
    memory = Memory(torch.randn(prompts * 10, width), torch.randn(10, width), tuple("abc"[:prompts]))
    return memory, Composer(memory, torch.randn(10, width), scale=0.5, mlp_width=128, aggregation=True, **options)


def test_four_tasks_at_width_1024_count_52264_numbers():
    memory, composer = composer_after(3, 1024)
    kept = composer.remember(memory, "d")
    assert sum(part.numel() for part in (kept.queue, kept.prefix, composer.u, composer.v)) == 52_264


def test_the_model_reads_the_prefix_then_the_weighted_queue_and_the_queue_stays_unweighted():
    memory, composer = composer_after(2, 8)
    with torch.no_grad():
        for parameter in (composer.u, composer.v, composer.mlp[-1].weight):
            parameter.normal_()
    queue = composer.remember(memory, "c").queue
    assert torch.equal(queue[:20], memory.queue)
    torch.testing.assert_close(queue[20:], 0.5 * (composer.embedding + composer.mlp(composer.embedding)))
    weighted = torch.einsum("r,f,rf->rf", composer.u, composer.v, queue)
    torch.testing.assert_close(composer().rows, torch.cat([memory.prefix, weighted]))


def test_aggregation_starts_at_one():
    memory, composer = composer_after(2, 8)
    assert torch.equal(composer().rows[10:30], memory.queue)


def test_each_prompt_has_one_gate_and_its_influence_reports_it():
    _, composer = composer_after(2, 8, gates=torch.arange(4.0).repeat(2, 3, 1))
    assert composer().gates[1, 2].tolist() == [0] * 10 + [1] * 10 + [2] * 10 + [3] * 10
    influences = composer.influences(("a", "b", "c"))
    assert [(one.source, one.weight, one.gate) for one in influences] == [("a", 1, 1), ("b", 1, 2), ("c", 1, 3)]
