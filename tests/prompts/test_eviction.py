import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from qtuning.prompts.attended_queue import AttendedQueue
from qtuning.prompts.eviction import principal_tokens


def random_rows(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)) + 0.5


def full_memory(prompts=4, length=3, width=16):
    return AttendedQueue(random_rows(prompts * length, width), random_rows(2, width), tuple("abcdefghij"[:prompts]))


def cut(memory, method, size=4, seed=0):
    return memory.evict(size=size, method=method, rescale=True, seed=seed)


def test_pca_agrees_with_scikit_learn_signs_included():
    rows = random_rows(30, 48)
    pca = PCA(20, svd_solver="full").fit(rows.double().numpy())
    kept, variance = principal_tokens(rows, 20, rescale=False)
    np.testing.assert_allclose(kept, pca.singular_values_[:, None] * pca.components_, atol=1e-5)
    assert variance == pytest.approx(pca.explained_variance_ratio_.sum())

    length = np.linalg.norm(rows.numpy() - pca.mean_, axis=1).mean()
    rescaled, _ = principal_tokens(rows, 20, rescale=True)
    np.testing.assert_allclose(rescaled, length * pca.components_ + pca.mean_, atol=1e-5)


def test_rescaled_rows_do_not_grow_as_evictions_pile_up():
    def longest_after_40(rescale):
        rows = random_rows(30, 48)
        for seed in range(1, 41):
            rows = torch.cat([principal_tokens(rows, 20, rescale=rescale)[0], random_rows(10, 48, seed=seed)])
        return rows.norm(dim=1).max()

    start = random_rows(30, 48).norm(dim=1).max()
    assert longest_after_40(rescale=True) < 1.5 * start
    assert longest_after_40(rescale=False) > 2.5 * start


def test_rows_past_the_rank_are_the_mean():
    rows = random_rows(12, 4)
    kept, variance = principal_tokens(rows, 9, rescale=True)
    torch.testing.assert_close(kept[4:], rows.mean(dim=0).expand(5, -1))
    assert variance == pytest.approx(1)


def test_equal_rows_stay_as_they_are():
    kept, variance = principal_tokens(torch.ones(6, 4), 3, rescale=True)
    assert torch.equal(kept, torch.ones(3, 4))
    assert variance == 1


def test_fifo_drops_the_oldest_prompt():
    memory = full_memory()
    after, eviction = cut(memory, "fifo")
    assert torch.equal(after.tokens, memory.tokens[3:])
    assert (after.sources, eviction.dropped) == (("b", "c", "d"), ("a",))
    assert (eviction.rows_before, eviction.rows_after, after.evictions) == (12, 9, 1)


def test_random_drops_a_whole_prompt_chosen_by_the_seed():
    memory = full_memory()
    dropped = [cut(memory, "random", seed=seed)[1].dropped for seed in range(20)]
    assert set(dropped) == {("a",), ("b",), ("c",), ("d",)}
    after, eviction = cut(memory, "random", seed=7)
    assert eviction.dropped == dropped[7]
    prompts = dict(zip(memory.sources, memory.tokens.split(3), strict=True))
    assert torch.equal(after.tokens, torch.cat([prompts[source] for source in after.sources]))


@pytest.mark.parametrize(("method", "size"), [("none", 2), ("pca", 5)])
def test_nothing_leaves_an_unbounded_queue_or_one_with_room(method, size):
    memory = full_memory()
    assert cut(memory, method, size) == (memory, None)


@pytest.mark.parametrize("method", ["pca", "fifo", "random"])
@pytest.mark.parametrize("size", [1, 2])
def test_a_smaller_size_cuts_several_prompts_at_once(method, size):
    after, _ = cut(full_memory(), method, size)
    assert after.tokens.shape == (3 * (size - 1), 16)
    assert len(after.sources) == size - 1
