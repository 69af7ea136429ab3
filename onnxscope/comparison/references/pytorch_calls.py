"""Calls a live `torch.nn.Module`, records its submodules' calls, and leaves it as it was."""

import inspect
import sys
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxscope.errors import OnnxscopeError
from onnxscope.inputs import Value, from_torch, type_of
from onnxscope.runtime import Slot
from onnxscope.runtime.store import Store, keep_value

_DEEPEST = 6
_MOST_UNTRACED = 64


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a submodule. `stack` has the qualified names of those around it, then its own.

    `outputs` are keyed by their place in what it returned, such as `[0]` or `.logits`, and
    `inputs` by their place among its arguments, as they were when it was called.
    `takes_previous` says that its first argument is what the call before it returned.
    """

    stack: tuple[str, ...]
    kind: str
    outputs: Mapping[str, Slot]
    takes_previous: bool
    inputs: Mapping[str, Slot] = field(default_factory=dict)

    @property
    def may_fold_into_previous(self) -> bool:
        """An export folds a BatchNorm into the weights before it."""
        return "BatchNorm" in self.kind and self.takes_previous


def is_module(reference: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    return torch is not None and isinstance(reference, torch.nn.Module)


def record_calls(
    module: Any, arguments: Any, store: Store, *, as_eval: bool = False, inner: bool = True
) -> list[Call]:
    """Every call in the order of return, so that the module's own comes last."""
    import torch

    calls: list[Call] = []
    stack: list[tuple[str, bool, dict[str, Slot]]] = []
    previous: list[Any] = [None]

    # Most inputs are another call's output, which is then kept only once.
    known: dict[int, tuple[weakref.ref[Any], Slot]] = {}

    def keep(tensor: Any) -> Slot:
        value, (same, slot) = from_torch(tensor), known.get(id(tensor), (None, None))
        # A write through `.data` leaves no trace in the tensor's version, so look at the values.
        if not (slot and same and same() is tensor and np.array_equal(slot.read(), value)):
            slot = keep_value(store, value.copy(), type_of(value))  # An in-place op may follow.
            known[id(tensor)] = weakref.ref(tensor), slot
        return slot

    def kept(result: Any, depth: int = 0) -> dict[str, Slot]:
        return {place: keep(tensor) for place, tensor in _tensors_in(result, depth=depth)}

    def entering(name: str) -> Callable[..., None]:
        def hook(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            # Only the tensors themselves: a cache that is passed along holds every layer's.
            inputs = kept(args, _DEEPEST - 1) | kept(kwargs, _DEEPEST - 1)
            stack.append((name, bool(args) and args[0] is previous[0], inputs))

        return hook

    def leaving(part: Any, _: Any, result: Any) -> None:
        names = tuple(name for name, *_ in stack)
        calls.append(Call(names, type(part).__name__, kept(result), *stack.pop()[1:]))
        previous[0] = result

    args, kwargs = _as_torch(arguments, module)
    with _left_as_found(module), torch.no_grad(), ExitStack() as hooks:
        if as_eval:
            for part in module.modules():
                part.training = False
        for name, part in module.named_modules() if inner else ():
            if name:
                with suppress(RuntimeError):  # A scripted module takes no hooks.
                    hooks.enter_context(
                        part.register_forward_pre_hook(entering(name), with_kwargs=True)
                    )
                    hooks.enter_context(part.register_forward_hook(leaving))
        result = _called(module, args, kwargs)
        return [*calls, Call((), type(module).__name__, kept(result), False)]


def module_outputs(module: Any, arguments: Any) -> dict[str, Value]:
    """The tensors that a plain call returns, by their key or place, at nearly a plain call's cost."""
    import torch

    args, kwargs = _as_torch(arguments, module)
    with _left_as_found(module) if module.training else _without_fast_path(), torch.no_grad():
        result = _called(module, args, kwargs)
    return {place.removeprefix("."): from_torch(tensor) for place, tensor in _tensors_in(result)}


def untraced_values(module: Any, arguments: Any, sizes: Collection[int]) -> list[Value]:
    """The tensors of these sizes that a call works with, and that tracing would store as constants.

    Those are the ones that no PyTorch op derives from the arguments, such as a result of numpy's.
    """
    import torch
    from torch.utils.weak import WeakIdKeyDictionary

    args, kwargs = _as_torch(arguments, module)
    traced, seen = WeakIdKeyDictionary(), WeakIdKeyDictionary()
    traced.update((tensor, True) for _, tensor in _tensors_in([args, kwargs]))
    seen.update((tensor, True) for tensor in module.parameters())
    found: list[Value] = []

    class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            operands = [tensor for _, tensor in _tensors_in([args, kwargs], depth=_DEEPEST - 3)]
            is_traced = any(tensor in traced for tensor in operands)
            for tensor in operands if is_traced else ():
                is_new = tensor not in traced and tensor not in seen
                if is_new and tensor.numel() in sizes and len(found) < _MOST_UNTRACED:
                    seen[tensor] = True
                    found.append(from_torch(tensor).copy())
            result = func(*args, **(kwargs or {}))
            if is_traced and func != torch.Tensor.data.__get__:
                made = args[0] if func is torch.Tensor.__setitem__ else result
                traced.update((t, True) for _, t in _tensors_in(made, depth=_DEEPEST - 1))
            return result

    with _left_as_found(module), torch.no_grad(), Watcher():
        _called(module, args, kwargs)
    return found


def _called(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return module(*args, **kwargs)
    except Exception as error:
        raise OnnxscopeError(
            f"Calling the {type(module).__name__} failed: {type(error).__name__}: {error}. "
            "If it takes other arguments than the model's inputs, pass `reference_inputs`."
        ) from error


def arguments_for(module: Any, feeds: Mapping[str, Value]) -> Mapping[str, Value] | Sequence[Value]:
    """By name if `forward` has these names, and else in the order of the graph's inputs."""
    try:
        parameters = inspect.signature(module.forward).parameters
    except (TypeError, ValueError):
        return tuple(feeds.values())
    by_name = {
        n for n, p in parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    named = by_name.issuperset(feeds) or (takes_any and not by_name.isdisjoint(feeds))
    return dict(feeds) if named else tuple(feeds.values())


def _as_torch(arguments: Any, module: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    import torch

    weight = next((p for p in module.parameters() if p.is_floating_point()), None)

    def convert(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(convert, value))
        if isinstance(value, torch.Tensor):
            return value.clone()  # The module may write to its inputs.
        if not isinstance(value, np.ndarray):
            return value
        tensor = torch.tensor(value.astype(np.float32) if value.dtype.isbuiltin == 2 else value)
        if weight is None:
            return tensor
        return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)

    if isinstance(arguments, Mapping):
        return (), {name: convert(value) for name, value in arguments.items()}
    return convert(arguments if isinstance(arguments, tuple) else (arguments,)), {}


@contextmanager
def _left_as_found(module: Any) -> Iterator[None]:
    """Restore the modes, the buffers that a call updates, and the random state."""
    import torch

    modes = [(part, part.training) for part in module.modules()]
    buffers = [
        (part, name, buffer, buffer.clone())
        for part, _ in modes
        for name, buffer in part.named_buffers(recurse=False)
    ]
    gpus = {p.device.index for p in module.parameters() if p.device.type == "cuda"}
    try:
        with torch.random.fork_rng(devices=sorted(gpus)), _without_fast_path():
            yield
    finally:
        for part, training in modes:
            part.training = training
        for part, name, buffer, before in buffers:
            if getattr(part, name, None) is not buffer:
                setattr(part, name, buffer)
            if not torch.equal(buffer, before):
                buffer.data = before if buffer.shape != before.shape else buffer.data.copy_(before)


@contextmanager
def _without_fast_path() -> Iterator[None]:
    """The fast path zeroes padded positions and skips submodules; no export takes it."""
    import torch

    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _tensors_in(result: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    import torch

    parts: list[tuple[str, Any]] = []
    if isinstance(result, torch.Tensor):
        if result.layout == torch.strided and not (result.is_nested or result.is_complex()):
            yield place, result.dequantize() if result.is_quantized else result
    elif isinstance(result, Mapping):
        parts = [(f".{key}", item) for key, item in result.items()]
    elif isinstance(result, list | tuple):
        parts = [(f"[{at}]", item) for at, item in enumerate(result)]
    elif hasattr(result, "__dict__") and not isinstance(result, torch.nn.Module | type):
        # A dataclass, or a key/value cache.
        parts = [(f".{key}", item) for key, item in vars(result).items() if key[0] != "_"]
    for step, item in parts if depth < _DEEPEST else ():
        yield from _tensors_in(item, place + step, depth + 1)
