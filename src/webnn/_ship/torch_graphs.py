"""A transformers model as a graph. This module imports PyTorch."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .._graph.data_types import Array
from .._graph.nodes import Graph
from .._graph.sizes import Dimension
from .._passes.specialization import dynamic_dimensions, specialize
from .._torch.conversion import graph_from_torch


class _OneOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, output: str) -> None:
        super().__init__()
        self.model, self._output = model, output

    def forward(self, feeds: dict[str, Any]) -> dict[str, Any]:
        has_end_token = self.model.config.is_encoder_decoder and hasattr(self.model, "classification_head")
        with _LastSelected() if has_end_token else contextlib.nullcontext():
            return {self._output: self.model(**feeds)[self._output]}


class _LastSelected(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Selects only the last row with `states[mask, :]`, so that no size depends on the data.

    A classifier on an encoder and a decoder selects the states of all end tokens in that way, and then keeps the last.
    """

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        match args:
            case states, (torch.Tensor(dtype=torch.bool, ndim=2) as mask, slice()) if (
                function is torch.Tensor.__getitem__
            ):
                return states[0].index_select(0, mask[0].float().cumsum(0).argmax(0, keepdim=True))
        return function(*args, **(kwargs or {}))


def one_output_graph(model: Any, output: str, example: Mapping[str, Array], length: Dimension | None) -> Graph:
    axes = {1: torch_dimension(length)} if length else None
    feeds = {name: torch.tensor(x) for name, x in example.items()}
    module = wrapped(_OneOutput, model, output)
    graph = graph_from_torch(module, (feeds,), dynamic_shapes=(dict.fromkeys(feeds, axes),))
    graph = specialize(graph, dict.fromkeys(dynamic_dimensions(graph), length) if length else {})
    return with_input_names(graph, feeds)


def wrapped(wrapper: type, model: Any, *args: object) -> Any:
    """`wrapper(model, *args)`, with the name of the model's class, so that errors name the user's model."""
    return type(type(model).__name__, (wrapper,), {})(model, *args).eval()


def with_input_names(graph: Graph, names: Iterable[str]) -> Graph:
    return dataclasses.replace(graph, inputs=dict(zip(names, graph.inputs.values(), strict=True)))


def torch_dimension(length: Dimension) -> Any:
    if (length.min_size or 0) <= 2:
        # torch.export assumes that a dynamic size is at least 2, but its programs also run at 1.
        return torch.export.Dim(length.name, min=2, max=length.max_size)
    # Audio has a least length because strided convolutions shorten it. After those, torch.export cannot prove even that
    # a size divides its own multiple. With this hint, what it cannot prove becomes a condition of the graph.
    return torch.export.Dim.DYNAMIC(min=length.min_size, max=length.max_size)
