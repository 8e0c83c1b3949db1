"""De-Q on whole prompts, and their storage."""

import pytest
import torch
from sklearn.decomposition import PCA

from qtuning.prompts.attended_queue import AttendedQueue
from qtuning.prompts.eviction import principal_points
from qtuning.prompts.start_queue import Entry, StartQueue


def parts(seed):
    draw = torch.Generator().manual_seed(seed)
    shapes = {"rows": (2, 8), "gates": (3, 2), "depth": (3, 2, 8)}
    return {name: torch.randn(shape, generator=draw) for name, shape in shapes.items()}


def queue_of(**prompts):
    return StartQueue(torch.empty(0, 8), tuple(Entry((name,), one) for name, one in prompts.items()), parts(99))


@pytest.mark.parametrize("keep", [2, 3, 5])
def test_the_points_are_those_of_pca_and_the_kept_ones_span_them_all(keep):
    points = torch.randn(6, 40, generator=torch.Generator().manual_seed(keep))
    kept, projected, variance = principal_points(points, keep)
    pca = PCA(keep - 1).fit(points)
    torch.testing.assert_close(projected, torch.tensor(pca.inverse_transform(pca.transform(points))).float())
    assert variance == pytest.approx(pca.explained_variance_ratio_.sum(), abs=1e-5)
    assert len(kept) == keep == torch.linalg.matrix_rank(projected[kept] - projected[kept[0]], rtol=1e-4) + 1


def test_pca_drops_the_older_of_two_like_prompts_and_keeps_a_lone_old_one():
    twin = {name: part + 0.01 * parts(7)[name] for name, part in parts(1).items()}
    cut, eviction = queue_of(lone=parts(0), first=parts(1), other=parts(2), twin=twin).evict(
        size=4, method="pca", seed=0
    )
    assert len(eviction.dropped) == 1 and eviction.dropped[0] in ("first", "twin") and eviction.variance_kept > 0.999
    assert (eviction.rows_before, eviction.rows_after, cut.entries[0].lineage) == (8, 6, ("lone",))
    torch.testing.assert_close(cut.entries[0].parts, parts(0), atol=0.01, rtol=0)


@pytest.mark.parametrize("method", ["pca", "fifo", "random"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_equal_prompts_are_cut_to_size_unchanged_and_survive_storage(method, size):
    cut, _ = queue_of(a=parts(0), b=parts(0), c=parts(0)).evict(size=size, method=method, seed=0)
    again = StartQueue.from_bytes(cut.to_bytes())
    assert again.to_bytes() == cut.to_bytes() and len(AttendedQueue.from_bytes(cut.to_bytes()).tokens) == 2 * (size - 1)
    torch.testing.assert_close([entry.parts for entry in again.entries], [parts(0)] * (size - 1))
    torch.testing.assert_close(again.origin, parts(99))


def test_an_erased_key_is_stored_as_zeros_in_its_place():
    keys = [torch.zeros(3), None, torch.eye(3)[0]]
    queue = StartQueue(torch.empty(0, 8), tuple(Entry((str(n),), parts(n), key) for n, key in enumerate(keys)))
    entries = StartQueue.from_bytes(queue.to_bytes()).entries
    assert [entry.key.tolist() for entry in entries] == [[0, 0, 0], [0, 0, 0], [1, 0, 0]]
    assert [entry.similarity(keys[2]) for entry in entries] == [None, None, 1]
