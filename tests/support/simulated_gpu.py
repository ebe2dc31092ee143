"""A simulated cuda:0 that computes real numbers on the CPU.

It refuses what CUDA refuses: a stray host tensor, `.numpy()`, and a wait during a capture. Graphs
replay their kernels on fixed addresses. It shows nothing about real kernels, streams or speed.
"""

import ctypes
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from trials.market.session import forget_market

aten, Key, CUDA = torch.ops.aten, torch._C.DispatchKey, torch.device("cuda:0")
_HOST_READS = (aten._local_scalar_dense.default, aten.equal.default, aten.allclose.default)
_UNORDERED = (aten.index_add_.default, aten.index_copy_.default, aten.scatter_add_.default)
_CUDA_GUARD, _META_GUARD = 1, 14


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, block):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=CUDA,
        )
        tensor.real_values, tensor.block = values, block
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise AssertionError("a tensor was used after its simulated GPU had gone")

    def numpy(self, **options):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice{tuple(self.shape)}"


@dataclass
class Pool:
    live: int = 0
    most: int = 0


class Block:
    """One allocation, which lives as long as any view of it."""

    def __init__(self, pool, size):
        self.pool, self.size = pool, size
        pool.live += size
        pool.most = max(pool.most, pool.live)

    def __del__(self):
        self.pool.live -= self.size


class Memory:
    """Counts tensors' bytes. A graph has a pool of its own, and keeps the most that it held."""

    def __init__(self):
        self.eager, self.graphs, self.peak, self.largest = Pool(), [], 0, 0
        self._blocks = weakref.WeakValueDictionary()

    def block_of(self, values, pool):
        storage = values.untyped_storage()
        if (block := self._blocks.get(storage._cdata)) is None:
            block = self._blocks[storage._cdata] = Block(pool or self.eager, storage.nbytes())
            self.peak = max(self.peak, self.eager.live + sum(each.most for each in self.graphs))
            self.largest = max(self.largest, block.size)
        return block


class Graph:
    def __init__(self, gpu):
        self._gpu, self._generators = gpu, []
        self.calls, self.undo, self.pool, self.spoilt = [], [], Pool(), False

    def register_generator_state(self, generator):
        self._generators.append(generator)

    def capture_begin(self):
        self._gpu.events.append("capture")
        self._gpu.capturing = self
        self._gpu.memory.graphs.append(self.pool)
        self._states = [each.get_state() for each in self._generators]

    def capture_end(self):
        """Undoes the kernels, since a capture runs none."""
        self._gpu.capturing = None
        with _disable_current_modes(), torch.inference_mode():
            while self.undo:
                written, before = self.undo.pop()
                written.copy_(before)
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)
            generator.stuck = self.spoilt  # As in torch before 2.13.
        if self.spoilt:
            raise RuntimeError("operation failed due to a previous error during capture")

    def replay(self):
        with _disable_current_modes():
            for op, args, kwargs, outputs in self.calls:
                found = self._gpu.launch(op, args, kwargs)
                for out, new in zip(outputs, _tensors(found), strict=False):
                    out.copy_(new)


class Stream:
    def __init__(self, gpu):
        self.synchronize = partial(gpu.wait, "synchronize")

    def wait_stream(self, other):
        pass


class Generator(torch.Generator):
    device, stuck = CUDA, False


class SimulatedGpu(TorchDispatchMode):
    def __init__(self, order):
        super().__init__()
        self.memory, self.capturing, self._order = Memory(), None, order
        self.waits, self.events = [], []
        self.pinned_bytes = self.outer_products = 0
        self._generators = {}

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def generator(self, device):
        if device != CUDA:
            return torch.Generator(device)
        made = Generator()
        return self._generators.setdefault(made._cdata, made)

    def wait(self, what):
        if self.capturing:
            self.capturing.spoilt = True
            raise RuntimeError(f"operation not permitted when stream is capturing: {what}")
        self.waits.append(str(what))

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if _is_composite(op):
            with self:
                return op._op_dk(Key.CompositeImplicitAutograd, *args, **kwargs)
        given, wanted = _tensors((*args, *kwargs.values())), kwargs.get("device")
        own = [each for each in given if isinstance(each, OnDevice)]
        stays = bool(own) if wanted is None else wanted.type == "cuda"
        if not (own or stays):
            return op(*args, **kwargs)
        self._check(op, args, kwargs, given, moves=bool(own) != stays)
        if wanted is not None:
            kwargs |= {"device": torch.device("cpu"), "pin_memory": False}
        if torch.Tag.inplace_view in op.tags:
            return _reshaped_in_place(op, args, kwargs)
        result, wrote = self._run(op, _mapped(_real, args), kwargs and _mapped(_real, kwargs))
        same = {id(each.real_values): each for each in own if wrote}

        def placed(values):
            if not (torch.is_tensor(values) and stays) or id(values) in same:
                return same.get(id(values), values)
            pool = self.capturing and self.capturing.pool
            return OnDevice(values, self.memory.block_of(values, pool))

        if op is aten.copy_.default:
            return args[0]
        normal = op.is_view and not args[0].is_inference()
        with torch.inference_mode(False) if normal else nullcontext():
            return _mapped(placed, result)

    def _check(self, op, args, kwargs, tensors, moves):
        on_host = [each for each in tensors if not isinstance(each, OnDevice)]
        masked = op is aten.index.Tensor and any(t.dtype == torch.bool for t in _tensors(args[1]))
        sized = torch.Tag.dynamic_output_shape in op.tags and op is not aten.index.Tensor
        if op is aten._to_copy.default and moves:
            queued = kwargs.get("non_blocking") and not self.capturing
            self.pinned_bytes += args[0].nbytes * bool(queued and not on_host)
            if not queued:
                self.wait(op)
        elif op in _HOST_READS or masked or sized or (op is aten.copy_.default and on_host):
            self.wait(op)
        elif on_host and (torch.Tag.pointwise not in op.tags or any(t.dim() for t in on_host)):
            raise RuntimeError(f"Expected all tensors to be on the same device: {op}")
        if given := kwargs.get("generator"):
            if not (own := self._generators.get(given._cdata)):
                raise RuntimeError(f"Expected a 'cuda' device type for generator: {op}")
            if own.stuck and not self.capturing:
                raise RuntimeError("Offset increment outside graph capture encountered")
        self.outer_products += op.overloadpacket is aten.bmm and args[0].shape[2] == 1

    def _run(self, op, args, kwargs):
        written = _tensors([args[at] if at < len(args) else kwargs.get(n) for at, n in _writes(op)])
        with torch._C._InferenceMode(False), torch.no_grad(), torch._C._DisableAutocast():
            if self.capturing:
                self.capturing.undo += [(each, each.clone()) for each in written]
            result = self.launch(op, args, kwargs)
        if self.capturing and not op.is_view:
            self.capturing.calls.append((op, args, kwargs, [] if written else _tensors(result)))
        return result, bool(written)

    def launch(self, op, args, kwargs):
        """With an `order`, entries that share an index land in no fixed order, as on a GPU."""
        if self._order and op in _UNORDERED:
            into, dim, index, source = args
            along = dim if op is aten.scatter_add_.default else 0
            order = torch.randperm(index.shape[along], generator=self._order)
            args = (into, dim, index.index_select(along, order), source.index_select(dim, order))
        if op is aten._fused_rms_norm_backward.default:  # Only CUDA has a kernel for it.
            return decomposition_table[op](*args, **kwargs)
        return op(*args, **kwargs)


@cache
def _is_composite(op):
    has = op.has_kernel_for_dispatch_key
    return has(Key.CompositeImplicitAutograd) and not has(Key.CPU)


@cache
def _writes(op):
    arguments = enumerate(op._schema.arguments)
    return [(at, a.name) for at, a in arguments if a.alias_info and a.alias_info.is_write]


# Torch's own pytrees would take half of the simulation's time.
def _tensors(value):
    found = []
    for each in value if isinstance(value, (tuple, list)) else [value]:
        if isinstance(each, torch.Tensor):
            found.append(each)
        elif isinstance(each, (tuple, list)):
            found += _tensors(each)
    return found


def _mapped(function, value):
    if isinstance(value, dict):
        return {key: _mapped(function, each) for key, each in value.items()}
    if isinstance(value, (tuple, list)):
        return type(value)([_mapped(function, each) for each in value])
    return function(value)


def _real(value):
    return value.real_values if isinstance(value, OnDevice) else value


def _reshaped_in_place(op, args, kwargs):
    with torch.inference_mode(False), torch.no_grad():
        args[0].real_values = op(args[0].real_values.detach(), *args[1:], **kwargs)
        as_meta = torch._C._IncludeDispatchKeyGuard(Key.Meta)
        with no_dispatch(), torch._C._SetExcludeDispatchKeyGuard(Key.Meta, False), as_meta:
            op(*args, **kwargs)
    return args[0]


@torch.no_grad()
def _grad(output, inputs, gradient=None, materialize_grads=False):
    """Walks autograd's nodes, since its own engine wants real streams."""
    nodes, unseen = set(), [output.grad_fn]
    while unseen:
        if (node := unseen.pop()) is not None and not (node in nodes or hasattr(node, "variable")):
            nodes.add(node)
            unseen += [earlier for earlier, _ in node.next_functions]
    first = torch.ones_like(output) if gradient is None else gradient
    sums = {(output.grad_fn, output.output_nr): first}
    for node in sorted(nodes, key=lambda each: -each._sequence_nr()):
        given = [sums.pop((node, at), None) for at in range(len(node._input_metadata))]
        if all(each is None for each in given):
            continue
        found = node(*given)
        slopes = found if isinstance(found, tuple) else (found,)
        for (earlier, at), slope in zip(node.next_functions, slopes, strict=True):
            if earlier is not None and slope is not None:
                wanted = earlier._input_metadata[at]
                slope = slope.sum_to_size(wanted.shape).to(wanted.dtype)
                key = id(earlier.variable) if hasattr(earlier, "variable") else (earlier, at)
                sums[key] = sums[key] + slope if key in sums else slope
    return tuple(sums[id(t)] if id(t) in sums else torch.zeros_like(t) for t in inputs)


@contextmanager
def _device_guard():
    """Gives CUDA the meta device's guard, which does nothing. Torch needs one to index a tensor."""
    c10 = ctypes.CDLL(str(next(Path(torch.__file__).parent.glob("lib/libc10.*"))))
    registry = "_ZN3c104impl26device_guard_impl_registryE"
    guards = (ctypes.c_void_p * (_META_GUARD + 1)).in_dll(c10, registry)
    before, guards[_CUDA_GUARD] = guards[_CUDA_GUARD], guards[_META_GUARD]
    torch._C._set_only_lift_cpu_tensors(True)
    try:
        yield
    finally:
        torch._C._set_only_lift_cpu_tensors(False)
        guards[_CUDA_GUARD] = before


@contextmanager
def simulated_gpu(order_seed=None):
    """Within it, a trial takes an assignment whose device is `cuda`."""
    gpu = SimulatedGpu(None if order_seed is None else torch.Generator().manual_seed(order_seed))
    stand_ins = {
        "torch.cuda._lazy_init": lambda: None,
        "torch.cuda.is_available": lambda: True,
        "torch.cuda.is_bf16_supported": lambda *args, **kwargs: True,
        "torch.cuda.empty_cache": lambda: gpu.events.append("empty_cache"),
        "torch.cuda.CUDAGraph": partial(Graph, gpu),
        "torch.cuda.Stream": partial(Stream, gpu),
        "torch.cuda.current_stream": partial(Stream, gpu),
        "torch.cuda.stream": nullcontext,
        "torch.autograd.grad": _grad,
        "trials.rl.runtime.Generator": gpu.generator,
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(name, stand_in))
        stack.enter_context(_device_guard())
        stack.callback(forget_market)
        yield stack.enter_context(gpu)
