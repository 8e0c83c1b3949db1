"""A GPU's faults, injected on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from qtuning.errors import MachineError, SettingError
from qtuning.inference.answerer import Answerer
from qtuning.models import device
from qtuning.models.encoder import Encoder
from qtuning.models.loader import choose_device
from qtuning.operations.ingest.attempts import ATTEMPTS
from qtuning.readouts.encoder import classifier
from tests.learners import learn, learn_stream, tiny_backbone
from tests.streams import drain, new_stream, rows, teach
from tests.tiny import tiny_generation, tiny_task, tiny_text

FULL = torch.OutOfMemoryError("CUDA out of memory.")
BROKEN = RuntimeError("CUDA error: uncorrectable ECC error encountered\nCUDA kernel errors might be reported later")
WITHOUT = "import sys; sys.modules.update(dict.fromkeys(['prefect', 'dvc', 'boto3', 'moto', 'playwright', 'onnx']));"


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("fault", [FULL, BROKEN, RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED")], ids=str)
@pytest.mark.parametrize(
    ("owner", "name"), [(Encoder, "pooled"), (classifier, "fit_discriminant"), (classifier.Classifier, "score")]
)
def test_a_fault_of_the_machine_fails_the_run_and_leaves_the_inbox_waiting(tmp_path, monkeypatch, fault, owner, name):
    stream = new_stream(tmp_path)
    for task in "ab":
        stream.add(task, rows())
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, raising(fault))
        patch.setattr(device, "_share_of_others", lambda _: 0.9)
        for _ in range(ATTEMPTS + 1):
            with pytest.raises(MachineError, match="set device=cpu"):
                drain(stream)
    assert (stream.status().pending, stream.status().held) == (["a", "b"], [])


@pytest.mark.parametrize(
    "message",
    [
        "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices() "
        "that might have already set an error? Error 802: system not yet initialized",
        "cuda runtime error (802) : system not yet initialized",
        "Found no NVIDIA driver on your system.",
        "No CUDA GPUs are available",
        "Failed to find C compiler. Please specify via CC environment variable or set triton.knobs.build.impl.",
    ],
)
def test_a_driver_that_is_not_ready_or_a_missing_compiler_holds_no_arrival(tmp_path, monkeypatch, message):
    stream = new_stream(tmp_path)
    stream.add("a", rows())
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.Module, "to", raising(RuntimeError(message)))
        for _ in range(ATTEMPTS + 1):
            with pytest.raises(MachineError, match="set device=cpu"):
                drain(stream)
    assert [outcome.kind for outcome in drain(stream)] == ["learn"]


def test_any_error_inside_the_driver_s_or_triton_s_modules_is_the_machine_s():
    def fail(module, error):
        with device.device_faults(torch.device("cuda")):
            exec("raise error", {"__name__": module, "error": error})

    for module, error in [
        ("triton.runtime.build", subprocess.CalledProcessError(1, "gcc")),
        ("torch.cuda", AssertionError("Invalid device id")),
    ]:
        with pytest.raises(MachineError):
            fail(module, error)
    for message in ("CUDA error: device-side assert triggered", "Expected all tensors on one device: cuda:0 and cpu"):
        with pytest.raises(RuntimeError, match=message):
            fail("torch.nn.functional", RuntimeError(message))


def test_a_row_that_does_not_fit_an_empty_gpu_holds_its_arrival(tmp_path, monkeypatch):
    monkeypatch.setattr(Encoder, "pooled", raising(FULL))
    assert "Lower train.max_tokens" in teach(new_stream(tmp_path), "a")[0].reason


@pytest.mark.parametrize(
    ("family", "kind", "table"),
    [
        ("bert", "classification", tiny_task(12)),
        ("t5", "classification", tiny_task(12)),
        ("t5", "generation", tiny_generation(12)),
        ("t5", "text", tiny_text(12)),
    ],
    ids=["head", "labels", "targets", "text"],
)
@pytest.mark.parametrize("use", ["attend", "start"])
def test_every_pass_goes_on_in_smaller_batches(monkeypatch, family, kind, table, use):
    backbone, changes = tiny_backbone(family), {"queue": {"use": use, "size": 2}, "train": {"steps": 1}}
    memory = learn_stream(backbone, 2, **changes)[-1].memory
    whole = Answerer(backbone, learn(backbone, memory, table, kind=kind, validation=table, **changes).snapshot)
    expected, sizes = whole.score(table), []
    owner, name = (backbone, "pooled") if family == "bert" else (backbone.network, "read")

    real = getattr(owner, name)

    def run(prompts, *more):
        sizes.append(len(prompts))
        return real(prompts, *more) if len(prompts) <= 4 else raising(FULL)()

    monkeypatch.setattr(owner, name, run)
    trained = learn(backbone, memory, table, kind=kind, validation=table, **changes)
    assert whole.score(table).score == pytest.approx(expected.score) and max(sizes) > 4
    assert len(Answerer(backbone, trained.snapshot).answer(table["text"])) == 12


def test_auto_leaves_a_gpu_that_torch_cannot_run_on_but_not_one_that_is_full(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raising(RuntimeError("CUDA error: no kernel image is available for execution")))
    with pytest.warns(UserWarning, match="cannot run on this GPU"):
        assert choose_device("auto").type == "cpu"
    monkeypatch.setattr(torch, "ones", raising(FULL))
    with pytest.raises(MachineError, match="out of memory"):
        choose_device("auto")


@pytest.mark.parametrize("there", [True, False])
def test_mps_is_taken_where_there_is_one(monkeypatch, tmp_path, there):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: there)
    name = new_stream(tmp_path, device="mps").config()["device"]
    if there:
        assert choose_device(name).type == "mps"
    else:
        with pytest.raises(SettingError, match="no Apple GPU"):
            choose_device(name)


def test_the_gpu_s_tests_and_benchmark_need_no_network_prefect_or_dvc(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = (
        f"{WITHOUT} import pytest; from benchmarks.speed import gpu;"
        "sys.argv[1:] = '--device cpu --layers 1 --steps 1 --turns 1'.split();"
        "gpu.main(); sys.exit(pytest.main(['-m', 'gpu', '-q', '--collect-only', '--disable-plugin-autoload']))"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert (
        json.loads(run.stdout.partition("\n")[0])["seconds"]["training"]["cpu"] > 0 and "test_cuda.py::" in run.stdout
    )
