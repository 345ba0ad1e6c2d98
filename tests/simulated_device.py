"""A pytest plugin that adds the device "sim", which computes real values on the CPU.

Like CUDA, it refuses NumPy, operations on mixed devices, and its pickles where it is unavailable.
Like MPS, it refuses float64. It rounds to TF32 as torch's flags tell CUDA to.

It rests on torch's experimental Python backend, which cannot be removed again. So it needs a
process of its own: ``pytest -p tests.simulated_device tests/network/test_devices.py``.
"""

import gc

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
IS_SUPPORTED = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
# The arguments that are multiplied.
_FACTORS = {aten.mm.default: (0, 1), aten.bmm.default: (0, 1), aten.addmm.default: (1, 2)}
_COPIES = aten.copy_, aten._to_copy
_INDEXERS = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
_FACTORIES = [
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.eye.default,
    aten.full.default,
    aten.ones.default,
    aten.scalar_tensor.default,
    aten.zeros.default,
]
# torch drops a library's kernels when the library is collected.
_libraries = []


class SimulatedTensor(torch.Tensor):
    """Claims to be on the device, and keeps its values in the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    # skorch 1.2 moves a tensor to the CPU only from the devices that it knows.
    is_mps = True

    def __new__(cls, host):
        if host.dtype == torch.float64:
            raise TypeError("The simulated device has no float64.")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            host.shape,
            strides=host.stride(),
            storage_offset=host.storage_offset(),
            dtype=host.dtype,
            device=torch.device("sim:0"),
        )
        tensor.host = host
        return tensor

    def __repr__(self):
        return f"SimulatedTensor({self.host!r})"

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert sim:0 device type tensor to numpy.")
        return self.host.detach().numpy().copy()

    def tolist(self):
        return self.host.tolist()

    def __deepcopy__(self, memo):
        is_parameter = isinstance(self, torch.nn.Parameter)
        return _rebuild(self.host.detach().clone(), self.requires_grad, is_parameter)

    def __reduce_ex__(self, protocol):
        return _rebuild, (self.host, self.requires_grad, isinstance(self, torch.nn.Parameter))

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        _check_devices(func, args, kwargs)
        host_args, host_kwargs = tree_map(_to_host, (list(args), dict(kwargs)))
        target = host_kwargs.get("device")
        if target is not None:
            host_kwargs["device"] = torch.device("cpu")
        if torch.backends.cuda.matmul.allow_tf32:
            for place in _FACTORS.get(func, ()):
                host_args[place] = _to_tf32(host_args[place])
        if func is aten.convolution.default:
            return _convolve(*args)
        result = func(*host_args, **host_kwargs)
        if target is not None and torch.device(target).type == "cpu":
            return result
        if func._schema.is_mutable and result is host_args[0] and result.shape == args[0].shape:
            return args[0]
        return return_and_correct_aliasing(func, args, kwargs, tree_map(_to_device, result))


def pytest_configure():
    class Backend(backend_registration._DummyBackendModule):
        def get_amp_supported_dtype(self):
            return [torch.float16, torch.bfloat16]

    backend_registration._setup_privateuseone_for_python_backend("sim", Backend())
    # As on CUDA, a parameter stays the same object when it moves, so its optimizer still holds it.
    torch.__future__.set_swap_module_params_on_conversion(True)
    library = torch.library.Library("aten", "IMPL")
    for factory in _FACTORIES:
        library.impl(factory, _on_device(factory), "PrivateUse1")
    library.impl("_copy_from", _copy_from, "PrivateUse1")
    library.impl("convolution_overrideable", _convolve, "PrivateUse1")
    _libraries.append(library)


def pytest_sessionfinish():
    gc.freeze()  # The process ends now, and scanning the libraries' objects would take seconds.


def _check_devices(func, args, kwargs):
    may_mix = func.overloadpacket in _COPIES or (
        func.overloadpacket in _INDEXERS and isinstance(args[0], SimulatedTensor)
    )
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    if not may_mix and any(each.is_cpu and each.ndim for each in tensors):
        raise RuntimeError(f"{func}: Expected all tensors to be on the same device.")


def _to_host(value):
    return value.host if isinstance(value, SimulatedTensor) else value


def _to_device(value):
    return SimulatedTensor(value) if isinstance(value, torch.Tensor) else value


def _to_tf32(values):
    """Round float32 from 23 bits of mantissa to 10."""
    if values.dtype != torch.float32:
        return values
    bits = values.contiguous().view(torch.int32)
    return ((bits + 0x1000) & ~0x1FFF).view(torch.float32)


def _rebuild(host, requires_grad, is_parameter):
    if not torch.sim.is_available():
        raise RuntimeError("Attempting to deserialize object on a device that is not available.")
    tensor = SimulatedTensor(host)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _on_device(factory):
    def make(*args, **kwargs):
        return SimulatedTensor(factory(*args, **kwargs | {"device": "cpu", "pin_memory": False}))

    return make


def _copy_from(source, target, non_blocking=False):
    _to_host(target).copy_(_to_host(source))
    return target


def _convolve(images, weight, bias, *options):
    factors = [images.host, weight.host]
    if torch.backends.cudnn.allow_tf32:
        factors = [_to_tf32(each) for each in factors]
    return SimulatedTensor(aten.convolution(*factors, _to_host(bias), *options))
