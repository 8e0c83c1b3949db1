"""Every kind of task on the pretend CUDA device, which finds misplaced tensors, and on a real one if there is one."""

from contextlib import nullcontext
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from qtuning.errors import MachineError
from qtuning.inference.answerer import Answerer
from qtuning.models import loader
from qtuning.models.device import training_precision
from qtuning.models.families import ARCHITECTURES, FAMILIES
from qtuning.prompts.prompt import Prompt
from qtuning.settings import Machine, Settings
from qtuning.tasks.kinds import KINDS
from qtuning.training.train import untuned_score
from tests.learners import MODELS, learn, tiny_backbone, tiny_pin, tiny_settings
from tests.pretend_cuda import pretend_cuda
from tests.streams import drain, new_stream
from tests.tiny import TOPICS, tiny_entities, tiny_generation, tiny_tags, tiny_task, tiny_text

ROWS = {
    "classification": tiny_task,
    "multilabel": lambda rows: pa.Table.from_pylist(tiny_tags(rows)),
    "generation": tiny_generation,
    "text": tiny_text,
    "entities": tiny_entities,
}


REAL = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]
on_both = pytest.mark.parametrize("cuda", [pretend_cuda, pytest.param(nullcontext, marks=REAL, id="real")])


def cases():
    """Each kind on each model that can learn it. The quick ones cover every kind on one model of each family."""
    for architecture, attention in MODELS:
        family = FAMILIES[ARCHITECTURES[architecture]]
        is_first = (architecture, attention) == (family.architectures[0], family.attention[0])
        for kind, use in product(KINDS.values(), ("start", "attend")):
            if kind.writer if family.writes else kind.head:
                is_quick = is_first and (use == "start" or kind.name == "classification")
                yield pytest.param(architecture, attention, kind.name, use, marks=() if is_quick else pytest.mark.slow)


def on_gpu(architecture, attention="isolated"):
    return loader.load_backbone(tiny_pin(architecture), Settings(attention=attention), Machine())


@on_both
@pytest.mark.parametrize(("architecture", "attention", "kind", "use"), list(cases()))
def test_a_stream_trains_and_answers_as_on_the_cpu(cuda, architecture, attention, kind, use):
    """The third task meets a full queue, so De-Q runs, and then the choice of a start or memory retention."""
    cpu, table = tiny_backbone(architecture, attention), ROWS[kind](8)
    changes = {"queue": {"use": use, "size": 2}, "train": {"steps": 1}}
    memory = None
    for name in "ab":
        memory = learn(cpu, memory, table, name=name, kind=kind, **changes).memory
    with cuda():
        gpu = on_gpu(architecture, attention)
        trained = learn(gpu, memory, table, kind=kind, validation=table, **changes)
        answerer = Answerer(gpu, trained.snapshot)
        answers, scores = answerer.answer(table["text"]), answerer.score(table)
        assert (features := answerer.embed(table)) is None or not features.is_cuda
        untuned_score(gpu, kind, table, table, tiny_settings(gpu, **changes))
        assert (gpu.device.type, trained.report.device) == ("cuda", torch.cuda.get_device_name())
    answerer = Answerer(cpu, trained.snapshot)
    expected = tree_leaves([answerer.answer(table["text"]), dict(answerer.score(table))])
    assert tree_leaves([answers, dict(scores)]) == pytest.approx(expected, abs=1e-3)


@on_both
def test_the_first_task_of_a_stream_learns_pairs_in_bf16(cuda):
    with cuda():
        gpu, table = on_gpu("bert"), tiny_task(24, pairs=True)
        assert Answerer(gpu, learn(gpu, table=table).snapshot).score(table).score > 0.8


@pytest.mark.parametrize("rows", [0, 6])
def test_a_task_learns_from_its_labels_names_and_a_pool(tmp_path, rows):
    stream = new_stream(tmp_path)
    stream.add("a", tiny_task(rows) if rows else None, labels=list(TOPICS), unlabelled=tiny_text(24, 1))
    with pretend_cuda():
        assert [outcome.kind for outcome in drain(stream)] == ["learn"]
    assert stream.show().steps[0].training.device == "pretend"


def test_it_catches_a_prompt_that_was_left_on_the_cpu(monkeypatch):
    snapshot = learn(tiny_backbone()).snapshot
    monkeypatch.setattr(Prompt, "to", lambda prompt, _: prompt)
    Answerer(tiny_backbone(), snapshot).answer(["cat"])
    with pretend_cuda(), pytest.raises(RuntimeError, match="same device"):
        Answerer(on_gpu("bert"), snapshot).answer(["cat"])


def test_it_refuses_and_allows_what_cuda_does():
    with pretend_cuda():
        cpu, gpu, index = torch.ones(2, 2), torch.ones(2, 2, device="cuda"), torch.tensor([0])
        for mixed in (
            lambda: cpu + gpu[0, 0],
            lambda: cpu[index.cuda()],
            lambda: gpu.index_select(0, index),
            lambda: gpu.__setitem__(index, cpu[:1]),
            lambda: torch.stack([gpu.sum(), cpu.sum()]),
            lambda: torch.nn.Linear(2, 2).to("cuda")(cpu),
        ):
            with pytest.raises(RuntimeError, match="same device"):
                mixed()
        with pytest.raises(TypeError, match="to numpy"):
            np.asarray(gpu.T)
        assert all(one.is_cuda for one in (gpu[index], gpu * cpu.sum(), gpu.clone().copy_(cpu), cpu.to(gpu)))
        assert not any(one.is_cuda for one in (cpu, gpu.cpu(), cpu.clone().copy_(gpu)))
        with training_precision(gpu.device):
            dtypes = [one.dtype for one in (gpu @ gpu, (gpu @ gpu).softmax(0), cpu @ cpu)]
            assert dtypes == [torch.bfloat16, torch.float32, torch.float32]
            with pytest.raises(RuntimeError, match="same scalar type"):
                gpu.index_add(0, index.cuda(), (gpu @ gpu)[:1])


class NoCompiler(TorchDispatchMode):
    """As torch 2.13 on CUDA in an image without a C compiler. The condition is that of its bmm_outer_product."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.bmm.default and args[0].shape[2] == 1 and torch.backends.python_native.triton.enabled:
            raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")
        return func(*args, **kwargs or {})


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="this torch compiles no kernel on first use")
def test_labels_on_t5_need_no_c_compiler(monkeypatch):
    torch.backends.python_native.triton.enable()
    with pretend_cuda():
        with monkeypatch.context() as patch:
            patch.setattr(loader, "use_prebuilt_kernels", lambda: None)
            gpu = on_gpu("t5")
        with NoCompiler(), pytest.raises(MachineError, match="C compiler"):
            learn(gpu, train={"steps": 1})
        gpu = on_gpu("t5")
        with NoCompiler():
            assert learn(gpu, train={"steps": 1}).report.steps == 1
