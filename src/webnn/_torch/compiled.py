"""Running a functional ATen graph for `torch.compile`. It is converted when it is first called."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Container, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.export import Dim
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.traceback import preserve_node_meta

from .._errors import Error, ValidationError
from .._forking import new_lock
from .._graph.data_types import Array
from .._graph.nodes import Graph
from .._graph.signature import Signature
from .._runtime.cache import Cache
from .capture import capture
from .freezing import FreezingGraph
from .installation import using_torch
from .interface import convert
from .refusals import refuse_operators

_NAME = "the compiled function"
_KEPT_SHAPES = 256
_LONGEST_STAND_IN = 1 << 16
_VIEWS = torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default


class CompiledGraph:
    """Dynamo's guards decide which arguments arrive here. A conversion may hold for fewer, so there can be several."""

    def __init__(self, module: GraphModule, weights: Container[str]) -> None:
        self._module, self._weights = module, weights
        self._inputs: list[Node] = module.graph.find_nodes(op="placeholder")
        self._layouts = [_Layout(node.meta["val"]) for node in module.graph.output_node().args[0]]
        self._axes = _axes_of_integers(self._inputs)
        self._conversions: dict[Hashable, list[tuple[Signature, FreezingGraph]]] = {}
        self._by_shapes, self._lock = Cache(_KEPT_SHAPES), new_lock()

    def __call__(self, *values: Any) -> list[torch.Tensor]:
        tensors, fixed = {}, {}
        for node, value in zip(self._inputs, values, strict=True):
            if isinstance(value, torch.Tensor):
                if value.numel():
                    tensors[node.name] = value
                else:
                    fixed[node.name] = value.shape
            elif node.name not in self._axes:
                if type(value) is int and 2 <= value <= _LONGEST_STAND_IN:  # It is passed as the length of a tensor.
                    tensors[node.name] = torch.empty(value, dtype=torch.uint8)
                else:
                    fixed[node.name] = value
        key = tuple(fixed.items()), *[x.shape for x in tensors.values()]
        graph = self._by_shapes.get(key, lambda: self._conversion_for(tensors, fixed))
        return [layout.tensor(array) for layout, array in zip(self._layouts, graph.run(tensors), strict=True)]

    def _conversion_for(self, tensors: Mapping[str, torch.Tensor], fixed: Mapping[str, Any]) -> FreezingGraph:
        with self._lock:
            known = self._conversions.setdefault(tuple(fixed.items()), [])
            for signature, graph in known:
                with contextlib.suppress(ValidationError):
                    signature.bind(tuple(x.shape) for x in tensors.values())
                    return graph
            # PyTorch keeps its modes for each thread, and those of a running graph would break `torch.export`.
            with ThreadPoolExecutor(1, "webnn-torch") as thread:
                converted = thread.submit(self._converted, tensors, fixed).result()
            known.append((Signature(converted), FreezingGraph(converted, self._weights)))
            return known[-1][1]

    def _converted(self, tensors: Mapping[str, torch.Tensor], fixed: Mapping[str, Any]) -> Graph:
        module = _Replay(self._module, fixed, self._axes)
        dynamic = {node.name: _dynamic_axes(node.meta["val"]) for node in self._inputs if node.name in tensors}

        def convert_at(shapes: object) -> Graph:
            graph = convert(capture(module, (tensors,), None, shapes, name=_NAME)).graph
            return dataclasses.replace(graph, inputs=dict(zip(tensors, graph.inputs.values(), strict=True)))

        with using_torch("torch.compile"):
            refuse_operators(_NAME, self._module.graph)
            if any(dynamic.values()):
                with contextlib.suppress(Error):  # Some operators can be expressed only at fixed sizes.
                    return convert_at((dynamic,))
            return convert_at(None)


class _Replay(torch.nn.Module):  # type: ignore[misc]
    """The graph as a module that takes only tensors, for `torch.export`."""

    def __init__(self, module: GraphModule, fixed: Mapping[str, Any], axes: Mapping[str, tuple[str, int]]) -> None:
        super().__init__()
        self.module, self.fixed, self.axes = module, fixed, axes

    def forward(self, tensors: Mapping[str, torch.Tensor]) -> Any:
        def argument(node: Node) -> object:
            if node.name in self.axes:
                name, axis = self.axes[node.name]
                return (tensors[name].shape if name in tensors else self.fixed[name])[axis]
            is_tensor = isinstance(like := node.meta["val"], torch.Tensor)
            if node.name in tensors:
                return tensors[node.name] if is_tensor else tensors[node.name].shape[0]
            return torch.empty(self.fixed[node.name], dtype=like.dtype) if is_tensor else self.fixed[node.name]

        with preserve_node_meta():
            return _Portable(self.module).run(*map(argument, self.module.graph.find_nodes(op="placeholder")))


class _Portable(Interpreter):  # type: ignore[misc]
    """Undoes the choices that PyTorch made for the strides of the caller's tensors, and for its own kernels."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default:
            # Only the backward graph reads the second result, and that computes its own.
            return _attention(*args, **kwargs), None
        return (torch.reshape if target in _VIEWS else target)(*args, **kwargs)


def _attention(query: Any, key: Any, value: Any, dropout_p: float = 0, is_causal: bool = False, **rest: Any) -> Any:
    options = {"dropout_p": dropout_p, "is_causal": is_causal, "enable_gqa": bool(query.shape[1] != key.shape[1])}
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, **options, **rest)


class _Layout:
    """The type, device and order of axes that PyTorch gives a result. Later views rely on that order."""

    def __init__(self, like: torch.Tensor) -> None:
        strides = [stride.node.hint if isinstance(stride, torch.SymInt) else stride for stride in like.stride()]
        self._order = sorted(range(like.ndim), key=lambda axis: -(strides[axis] or 0))
        self._dtype, self._device = like.dtype, like.device

    def tensor(self, array: Array) -> torch.Tensor:
        result = torch.from_numpy(array.view(bool) if self._dtype == torch.bool else array)
        if (result.dtype, result.device) == (self._dtype, self._device) and result.permute(self._order).is_contiguous():
            return result
        return torch.empty_permuted(result.shape, self._order, dtype=self._dtype, device=self._device).copy_(result)


def _axes_of_integers(inputs: Sequence[Node]) -> dict[str, tuple[str, int]]:
    """For each integer argument that is the size of a tensor argument, that tensor and the axis."""
    values = {node.name: node.meta["val"] for node in inputs}
    axes = {
        size.node.expr: (name, axis)
        for name, value in values.items()
        for axis, size in enumerate(getattr(value, "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    integers = {name: value.node.expr for name, value in values.items() if isinstance(value, torch.SymInt)}
    return {name: axes[symbol] for name, symbol in integers.items() if symbol in axes}


def _dynamic_axes(value: Any) -> dict[int, Any]:
    sizes = value.shape if isinstance(value, torch.Tensor) else [value]
    return {axis: Dim.AUTO for axis, n in enumerate(sizes) if isinstance(n, torch.SymInt) and n.node.expr.free_symbols}
