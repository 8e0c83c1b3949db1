"""A pretend CUDA device, which finds device and dtype mistakes without a GPU. It says nothing of real kernels.

All arithmetic runs on the CPU. A tensor is "on the GPU" if its storage is marked, so views and parameters follow it.
"""

import contextlib
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA = torch.device("cuda", 0)
# CUDA's autocast lists, from ATen/autocast_mode.h, with the Python functions that end in one of those operators.
TO_BFLOAT16 = {"addmm", "addmv", "addr", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm", "mv", "linalg_vecdot"}
TO_BFLOAT16 |= {"scaled_dot_product_attention", "__matmul__", "__rmatmul__"}
TO_FLOAT32 = {"exp", "expm1", "log", "log1p", "log2", "pow", "__pow__", "reciprocal", "rsqrt", "softplus", "logsumexp"}
TO_FLOAT32 |= {"layer_norm", "rms_norm", "cosine_similarity", "cdist", "norm", "normalize", "linalg_vector_norm"}
TO_FLOAT32 |= {"softmax", "log_softmax", "sum", "prod", "cumsum", "cumprod", "cross_entropy", "nll_loss", "kl_div"}
TO_FLOAT32 |= {"mse_loss", "binary_cross_entropy_with_logits"}
ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "__set__"}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def placed(result, gpu):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_gpu = gpu
    return result


class PretendCuda(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cuda", "is_cpu") and on_gpu(args[0]):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, *args, **kwargs)
        if name == "__deepcopy__":  # Its memo holds tensors of both devices.
            return placed(func(*args, **kwargs), on_gpu(args[0]))

        inputs = tensors_in((args, kwargs))
        gpu = any(map(on_gpu, inputs))
        if kwargs.get("device") is not None:
            gpu = torch.device(kwargs["device"]).type == "cuda"
            if gpu and kwargs.get("generator"):
                raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
            result = func(*args, **kwargs | ({"device": "cpu"} if gpu else {}))
            return placed(result.clone() if any(result is tensor for tensor in inputs) else result, gpu)
        if not gpu:
            return func(*args, **kwargs)

        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if self.mixes_devices(name, args, inputs):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu.")
        if torch.is_autocast_enabled("cuda") and name in TO_BFLOAT16 | TO_FLOAT32:
            dtype, floats = torch.bfloat16 if name in TO_BFLOAT16 else torch.float32, (torch.float32, torch.bfloat16)
            args, kwargs = tree_map_only(Tensor, lambda t: t.to(dtype) if t.dtype in floats else t, (args, kwargs))
        result = func(*args, **kwargs)
        return result if name == "copy_" else placed(result, True)

    @staticmethod
    def mixes_devices(name, args, inputs):
        """CUDA takes from the CPU a scalar beside its own tensors, an index into them, and the source of a copy."""
        if name in ("__getitem__", "__setitem__"):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            is_copy = not any(isinstance(part, list) or (isinstance(part, Tensor) and part.dim()) for part in parts)
            if is_copy or not on_gpu(args[0]):
                return not is_copy
            inputs = tensors_in(args[2:])
        takes_scalars = name not in ("cat", "stack")
        return name not in ACROSS_DEVICES and any(not on_gpu(t) and (t.dim() or not takes_scalars) for t in inputs)

    @staticmethod
    def move(name, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            gpu, dtype = on_gpu(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs) if name == "to" else (torch.device(name), None)
            gpu = on_gpu(tensor) if device is None else device.type == "cuda"
        return placed(tensor.to(dtype=dtype, copy=copy or gpu != on_gpu(tensor)), gpu)


@contextlib.contextmanager
def pretend_cuda():
    """Inside the block torch sees one GPU, which has bf16."""
    answers = {"is_available": True, "device_count": 1, "is_bf16_supported": True, "get_device_name": "pretend"}
    answers |= {"max_memory_allocated": 1, "is_current_stream_capturing": False}
    answers |= dict.fromkeys(("get_rng_state", "set_rng_state", "reset_peak_memory_stats"))
    functions = {name: mock.Mock(return_value=value) for name, value in answers.items()}
    with mock.patch.multiple(torch.cuda, default_generators=(torch.Generator(),), **functions), PretendCuda():
        yield
