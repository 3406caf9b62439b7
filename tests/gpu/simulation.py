"""A stand-in for a GPU, where there is none: tensors that say they are on `cuda`, and compute on the CPU.

It shows that the device's code paths run, that no tensor is left on the wrong side, and how often the host would wait.
It says nothing about CUDA's own kernels, about gradients, or about speed.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten, CUDA, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("cpu")
_TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_WAIT = (aten._local_scalar_dense, aten.nonzero, aten.equal, aten._unique2, aten.bincount, aten._linalg_eigh)


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=CUDA, **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnGpu({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    def backward(self):
        """Autograd's engine asks the driver itself, so every gradient is zero."""
        waiting, seen = [self.grad_fn], {None}
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
                if hasattr(node, "variable"):
                    node.variable.grad = torch.zeros_like(node.variable)

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return Gpu().__torch_dispatch__(operation, types, arguments, options)


class Gpu(TorchDispatchMode):
    waits = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options, kind = dict(options or {}), operation.overloadpacket
        tensors = [one for one in tree_leaves((arguments, options)) if isinstance(one, torch.Tensor)]
        there = {id(one.held): one for one in tensors if isinstance(one, OnGpu)}
        target = options.get("device")
        if not there and (target is None or target.type != "cuda"):
            return operation(*arguments, **options)

        values = [arguments[0], *arguments[2:3]] if kind in _TAKE_CPU_INDICES else tensors
        strays = [one for one in values if isinstance(one, torch.Tensor) and not isinstance(one, OnGpu) and one.ndim]
        if there and strays and kind is not aten.copy_:
            raise RuntimeError(f"{operation}: expected all tensors to be on the same device")
        masked = kind is aten.index and any(one.dtype == torch.bool for one in tensors[1:])
        leaves = target == CPU or (kind is aten.copy_ and not isinstance(arguments[0], OnGpu))
        Gpu.waits += kind in _WAIT or masked or leaves

        given, named = tree_map_only(OnGpu, lambda one: one.held, (arguments, options))
        result = operation(*given, **named | ({"device": CPU} if target else {}))
        if leaves:
            return result
        result = tree_map_only(torch.Tensor, lambda one: there[id(one)] if id(one) in there else OnGpu(one), result)
        return return_and_correct_aliasing(operation, arguments, options, result) if there and not strays else result


@contextmanager
def simulated_gpu():
    torch._C._ensureCUDADeviceGuardSet()
    with ExitStack() as stack:
        answers = {"_lazy_init": None, "is_available": True, "is_bf16_supported": True, "get_device_name": "a mock GPU"}
        for name, answer in answers.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        for switch in (torch._C._set_only_lift_cpu_tensors, torch.__future__.set_overwrite_module_params_on_conversion):
            switch(True)
            stack.callback(switch, False)
        stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        stack.enter_context(mock.patch.object(torch._C, "_InferenceMode", lambda _: torch.no_grad()))
        stack.enter_context(Gpu())
        yield


def waits_of(function):
    before = Gpu.waits
    function()
    return Gpu.waits - before
