"""The same code on a GPU."""

import pytest
import torch

from qtuning.inference.answerer import Answerer
from qtuning.inference.responder import answer_mixed
from qtuning.models.device import training_precision
from tests.learners import MODELS, learn, learn_stream, tiny_backbone
from tests.tiny import tiny_task

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]

TEXTS = ["cat dog", "", "the red and the blue of my green"]


@pytest.mark.parametrize("model", MODELS, ids="-".join)
def test_a_stream_trains_repeatably_and_answers_as_on_the_cpu(model):
    gpu = tiny_backbone(*model, "cuda")
    stream, again = learn_stream(gpu, 4), learn_stream(gpu, 4)
    assert (stream[-1].snapshot, stream[-1].memory) == (again[-1].snapshot, again[-1].memory)
    assert stream[-1].report.device == torch.cuda.get_device_name()
    assert stream[-1].report.peak_memory_bytes > 0

    def answers(backbone):
        answerers = [Answerer(backbone, trained.snapshot) for trained in stream]
        return answer_mixed([(answerer, text, None) for text in TEXTS for answerer in answerers])

    for answer, expected in zip(answers(gpu), answers(tiny_backbone(*model)), strict=True):
        assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)


def test_auto_takes_the_gpu_and_trains_in_bf16_where_it_can():
    backbone = tiny_backbone(device="auto")
    with training_precision(backbone.device):
        product = torch.ones(2, 2, device=backbone.device) @ torch.ones(2, 2, device=backbone.device)
    assert product.is_cuda
    assert (product.dtype == torch.bfloat16) == torch.cuda.is_bf16_supported(including_emulation=False)


def test_a_batch_that_does_not_fit_goes_through_in_parts():
    backbone = tiny_backbone(device="cuda")
    table = tiny_task(4096, pairs=True)
    settings = {"train": {"steps": 2, "batch_size": 4096}}
    whole = learn(backbone, table=table, **settings).report
    torch.cuda.empty_cache()
    allowed = (whole.peak_memory_bytes + torch.cuda.memory_reserved()) / 2
    failures = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        parts = learn(backbone, table=table, **settings).report
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    assert parts.loss == pytest.approx(whole.loss, rel=0.2, abs=0.02)
