"""A GPU for a machine that has none. Its tensors are the CPU's, but say that they are elsewhere and behave so.

Values are real, so a whole run works on it. It refuses what the real device would refuse or get wrong, and notes each
call at which the host would wait for it. It sees calls from Python, not those within PyTorch's own operators.
"""

import sys

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose", "__contains__"}
_SHAPED_BY_VALUES = {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount", "nms"}
_INDEXING = {"__getitem__", "__setitem__"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as", "backward"}


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


def _tensors(tree):
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in _tensors(branch)]
    return [tree] if isinstance(tree, Tensor) else []


class StandIn(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device, self.waits = torch.device(kind, 0), []

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            return self._attribute(function, arguments[0], is_on_device(arguments[0]))
        given = arguments[:1] if name == "__deepcopy__" else _tensors([arguments, *options.values()])
        there = [tensor for tensor in given if is_on_device(tensor)]
        if name in ("to", "cpu"):
            return self._moved(function, arguments[0], arguments[1:], options)
        if name in ("_parse_to", "device"):
            return function(*arguments, **options)
        target = torch.device(options["device"]) if options.get("device") is not None else None
        goes_there = target.type == self.device.type if target else bool(there)
        if goes_there and target:
            options["device"] = CPU
        if there:
            self._check(name, arguments, options, [tensor for tensor in given if not is_on_device(tensor)])
        if goes_there and name in ("tensor", "as_tensor", "new_tensor"):
            self._wait(name)
        result = function(*arguments, **options)
        if name == "as_tensor" and goes_there and not there:
            result = result.clone()
        return self._marked(result) if goes_there and name not in _MAY_MIX else result

    def _wait(self, name):
        caller = sys._getframe()
        while caller.f_back and "foveal." not in caller.f_globals["__name__"]:
            if caller.f_globals["__name__"] == "torch.nn.utils.clip_grad":
                return  # It asks C++ where the gradients are, and is told the truth.
            caller = caller.f_back
        self.waits.append(f"{name} in {caller.f_code.co_name}")

    def _attribute(self, getter, tensor, is_there):
        if not is_there:
            return getter(tensor)
        name = getter.__self__.__name__
        answers = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        return answers[name] if name in answers else self._marked(getter(tensor))

    def _moved(self, function, tensor, arguments, options):
        copy, was_there = options.pop("copy", False), is_on_device(tensor)
        if function.__name__ == "cpu":
            arguments = (CPU,)
        target, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **options)
        if arguments and isinstance(arguments[0], Tensor) and is_on_device(arguments[0]):
            target = self.device
        goes_there = target.type == self.device.type if target else was_there
        if goes_there != was_there:
            assert not (non_blocking and self.device.type == "mps"), "MPS may read the source after it is freed"
            assert goes_there or not non_blocking, "the host would read the copy before it arrives"
            if not non_blocking:
                self._wait("to the device" if goes_there else "to the host")
        result = tensor.to(dtype=dtype, copy=copy or goes_there != was_there, memory_format=layout)
        return self._marked(result) if goes_there else result

    def _check(self, name, arguments, options, left_behind):
        if name in _INDEXING:
            indices = _tensors(arguments[1])
            assert is_on_device(arguments[0]), f"a tensor on the CPU is indexed by one on {self.device}"
            if any(index.dtype == torch.bool or not is_on_device(index) for index in indices):
                self._wait("an index")
            left_behind = [tensor for tensor in left_behind if all(tensor is not index for index in indices)]
        if name not in _MAY_MIX:
            assert not any(tensor.ndim for tensor in left_behind), f"{name} has tensors on {self.device} and the CPU"
        assert name != "__array__" and (name != "numpy" or options.get("force")), "NumPy cannot read a GPU's memory"
        if name in _READS or name in _SHAPED_BY_VALUES or name == "numpy" or (name == "where" and len(arguments) == 1):
            self._wait(name)
        if name == "batch_norm" and self.device.type == "mps" and arguments[0].requires_grad:
            assert arguments[0].is_contiguous(), "channels-last corrupts batch norm's gradients on MPS"

    def _marked(self, result):
        for tensor in _tensors(result):
            assert self.device.type != "mps" or tensor.dtype != torch.float64, "MPS has no float64"
            tensor.untyped_storage().on_device = True
        return result
