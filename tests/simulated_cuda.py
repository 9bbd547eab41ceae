"""Two CUDA devices made of CPU memory: real values, under CUDA's rules on mixing devices.

It changes torch for the whole process, so it runs in one of its own:

    LAYERBANK_TEST_DEVICE=cuda:1 pytest -p tests.simulated_cuda tests/extract/test_gpu.py

`simulated_streams` orders the copies and counts the host's waits. Neither can show a device's
memory use, its speed, CUDA's rounding, or a wait that is hidden inside one of torch's kernels.
"""

import ctypes
import os
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers.modeling_utils  # noqa: F401  (its imports must not meet the simulation)
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests import simulated_streams as streams

GPUS, MEMORY = 2, 8 * 2**30
CPU, aten = torch.device("cpu"), torch.ops.aten
# CUDA lets these take their indices from the host.
INDEXING = {
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
}
# Their result, or its shape, depends on values that the host must fetch.
FETCHING = {
    aten._local_scalar_dense,
    aten.is_nonzero,
    aten.item,
    aten.equal,
    aten.allclose,
    aten.nonzero,
    aten.masked_select,
    aten.bincount,
    aten._unique2,
    aten.unique_dim,
    aten.unique_consecutive,
}
DEFAULT_STREAMS = [streams.Stream(torch.device("cuda", number)) for number in range(GPUS)]

contexts = set()  # the GPUs on which a real run would have opened a context
_thread = threading.local()


def current_device():
    return getattr(_thread, "gpu", 0)  # as in CUDA, a new thread starts on GPU 0


def resolved(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return torch.device("cuda", current_device()) if device == torch.device("cuda") else device


def current_stream(device=None):
    number = resolved("cuda" if device is None else device).index
    return vars(_thread).get(f"stream {number}", DEFAULT_STREAMS[number])


def set_stream(stream):
    set_device(stream.device)
    vars(_thread)[f"stream {stream.device.index}"] = stream


def asks_for_gpu(options):
    return options.get("device") is not None and resolved(options["device"]).type == "cuda"


class GpuTensor(torch.Tensor):
    """Claims to be on a GPU, and keeps its values in the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host, device=None, requires_grad=False):
        if device is None:  # accelerate copies a parameter by calling its class
            return torch.nn.Parameter(host, requires_grad)
        layout = {
            "strides": host.stride(),
            "storage_offset": host.storage_offset(),
            "dtype": host.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, device=device, **layout)
        tensor.host = host
        contexts.add(device.index)
        return tensor

    def __repr__(self):
        return f"{self.host} on {self.device}"

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.host.data_ptr()

    def numpy(self, **options):
        raise TypeError(f"can't convert {self.device} device type tensor to numpy")

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        options = dict(options or {})
        tensors = [
            leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)
        ]
        check_devices(operator, arguments, tensors)
        on_gpu = {id(tensor.host): tensor for tensor in tensors if isinstance(tensor, GpuTensor)}
        device = resolved(options.get("device") or next(iter(on_gpu.values())).device)
        if operator is aten.copy_.default and CPU in (tensor.device for tensor in tensors):
            return transfer(*arguments, **options)
        if operator is aten._to_copy.default and device.type == "cpu":
            return downloaded(arguments[0], **options)
        stream = current_stream(device if device.type == "cuda" else tensors[0].device)
        streams.before_kernel(stream)
        if makes_the_host_wait(operator, arguments, options):
            stream.synchronize()
        for other in {tensor.device for tensor in on_gpu.values()} - {device}:
            streams.before_kernel(current_stream(other))  # torch orders a copy between two GPUs
        if device.type == "cuda" and "device" in options:
            options["device"] = CPU
        plain, options = on_host((arguments, options))
        if operator is aten._softmax.default and plain[2]:  # only CUDA can widen as it goes
            plain = (plain[0].float(), plain[1], False)
        with torch._C.DisableTorchFunction():
            result = operator(*plain, **options)
        if not operator.is_view:
            written = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
            streams.after_kernel(stream, written)
        if operator is aten.copy_.default:
            return arguments[0]
        changed = on_gpu if operator._schema.is_mutable else {}
        return tree_map_only(
            torch.Tensor, lambda host: changed.get(id(host), placed(host, device)), result
        )


def makes_the_host_wait(operator, arguments, options):
    if operator in INDEXING:  # a mask must be counted, and the host's indices must be sent
        indices = [index for index in arguments[1] if index is not None]
        return any(index.dtype == torch.bool or index.device == CPU for index in indices)
    if operator is aten.repeat_interleave.Tensor:
        return options.get("output_size") is None
    return operator.overloadpacket in FETCHING


def transfer(target, source, non_blocking=False):
    """A copy between the host and a GPU."""
    to_host = isinstance(source, GpuTensor)
    stream = current_stream((source if to_host else target).device)
    with torch._C.DisableTorchFunction():
        streams.copy(stream, *on_host((target, source)), to_host=to_host, non_blocking=non_blocking)
    return target


def downloaded(source, dtype=None, non_blocking=False, **options):
    target = torch.empty_like(source.host, dtype=dtype)
    return transfer(streams.pin(target) if non_blocking else target, source, non_blocking)


def on_host(tree):
    return tree_map_only(GpuTensor, lambda tensor: tensor.host, tree)


def placed(host, device):
    return GpuTensor(host, device) if device.type == "cuda" else host


def check_devices(operator, arguments, tensors):
    indices = arguments[1] if operator in INDEXING and isinstance(arguments[0], GpuTensor) else ()
    devices = {
        tensor.device
        for tensor in tensors
        if isinstance(tensor, GpuTensor)
        or (tensor.ndim and not any(tensor is index for index in indices))
    }
    if len(devices) > 1 and operator is not aten.copy_.default:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {operator} got {devices}"
        )


class Functions(TorchFunctionMode):
    """The calls that would reach for CUDA before any operator is dispatched."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, first = dict(options or {}), next(iter(arguments), None)
        if function is torch.Tensor.to and arguments[1:] and isinstance(arguments[1], int):
            arguments = (first, resolved(arguments[1]), *arguments[2:])
        if isinstance(options.get("device"), int):
            options["device"] = resolved(options["device"])
        if options.get("pin_memory"):
            return streams.pin(function(*arguments, **options | {"pin_memory": False}))
        if function is torch.Tensor.pin_memory:
            return streams.pin(first.clone())
        # accelerate names a GPU by its number.
        if function is torch.device and isinstance(first, int):
            return function("cuda", first)
        if isinstance(first, GpuTensor):
            if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
                return function(first, *indexing(first, *arguments[1:]))
            if getattr(function, "__name__", "").startswith("new_"):
                device = resolved(options.pop("device", None) or first.device)
                return placed(function(*on_host(arguments), **options), device)
        elif function is torch.Tensor.to:
            target = {name: value for name, value in options.items() if name != "copy"}
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments[1:], **target)
            if asks_for_gpu({"device": device}) and not first.is_meta:
                target = GpuTensor(torch.empty_like(first, dtype=dtype), resolved(device))
                return transfer(target, first.detach(), non_blocking)
        elif asks_for_gpu(options) and function is not torch._C._nn._parse_to:
            if function in (torch.tensor, torch.as_tensor):  # which copy from pageable memory
                current_stream(options["device"]).synchronize()
            host = function(*on_host(arguments), **on_host(options | {"device": CPU}))
            return GpuTensor(host, resolved(options["device"]))
        return function(*arguments, **options)


def indexing(tensor, index, *values):
    """With lists and numbers as tensors of the host, since torch would make them on the GPU."""
    parts = index if isinstance(index, tuple) else (index,)
    index = tuple(torch.tensor(part) if isinstance(part, list) else part for part in parts)
    return index, *(
        torch.tensor(v, dtype=tensor.dtype) if isinstance(v, int | float) else v for v in values
    )


class Factories(TorchDispatchMode):
    """The tensors that torch's own C++ makes on a GPU."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        if asks_for_gpu(options) and not any(
            isinstance(leaf, GpuTensor) for leaf in tree_leaves(arguments)
        ):
            return GpuTensor(
                operator(*arguments, **options | {"device": CPU}), resolved(options["device"])
            )
        return operator(*arguments, **options)


class Stream(streams.Stream):
    def __init__(self, device="cuda"):
        super().__init__(resolved(device))


def synchronize(device=None):
    current_stream(device).synchronize()


def set_device(device):
    _thread.gpu = resolved(device).index
    contexts.add(_thread.gpu)


class UsingDevice:
    """As `torch.cuda.device`, which goes back to the earlier GPU and opens no context there."""

    def __init__(self, device):
        self.idx = resolved(device).index

    def __enter__(self):
        self.before = current_device()
        set_device(self.idx)

    def __exit__(self, *error):
        _thread.gpu = self.before


def propagate(node, gradient):
    """Autograd's own formulas, for a graph in which every result is used once."""
    if hasattr(node, "variable"):
        node.variable.grad = gradient.contiguous()
        return
    gradients = node(gradient)
    gradients = gradients if isinstance(gradients, tuple) else (gradients,)
    for (earlier, _), own in zip(node.next_functions, gradients, strict=True):
        if earlier is not None:
            propagate(
                earlier, own.sum(0) if own.ndim > len(earlier._input_metadata[0].shape) else own
            )


@torch.no_grad()
def backward(loss):
    """torch's engine asks for a real GPU's streams."""
    propagate(loss.grad_fn, torch.ones_like(loss))


def install():
    # A build without CUDA has no device guard for it. The CPU's, which does nothing, stands in.
    (library,) = Path(torch.__file__).with_name("lib").glob("libc10.*")
    guards = (ctypes.c_void_p * 2).in_dll(
        ctypes.CDLL(library), "_ZN3c104impl26device_guard_impl_registryE"
    )
    guards[1] = guards[0]

    constants = dict.fromkeys(("_lazy_init", "empty_cache", "manual_seed_all"))
    constants |= dict.fromkeys(("memory_reserved", "memory_allocated", "max_memory_reserved"), 0)
    constants |= {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": GPUS,
        "get_device_name": "a simulated GPU",
        "get_device_capability": (9, 0),
        "get_device_properties": SimpleNamespace(total_memory=MEMORY, major=9, minor=0),
        "mem_get_info": (MEMORY, MEMORY),
        "host_memory_stats": {"allocated_bytes.current": 0},
    }
    for name, value in constants.items():
        setattr(torch.cuda, name, lambda *arguments, value=value, **options: value)
    # torch's own `torch.cuda.stream` is kept, so that it switches devices as it really does.
    vars(torch.cuda).update(
        current_device=current_device,
        set_device=set_device,
        device=UsingDevice,
        Stream=Stream,
        Event=streams.Event,
        current_stream=current_stream,
        set_stream=set_stream,
        synchronize=synchronize,
    )
    # A tensor subclass cannot be viewed in inference mode, nor take the place of a parameter's
    # data.
    torch.inference_mode = lambda mode=True: torch.no_grad() if mode else nullcontext()
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.Tensor.backward = backward

    def run(thread, plain_run=threading.Thread.run):
        with Functions(), Factories():
            plain_run(thread)

    threading.Thread.run = run
    Functions().__enter__()
    Factories().__enter__()


def pytest_configure():
    install()


@pytest.fixture(autouse=True)
def only_the_chosen_gpu():
    """A context takes some 500 MB of a GPU that may be another user's.

    A test of two GPUs clears the set.
    """
    contexts.clear()
    yield
    assert contexts <= {resolved(os.environ["LAYERBANK_TEST_DEVICE"]).index}
