"""A transformers model as a graph. This module imports PyTorch."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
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
        return {self._output: self.model(**feeds)[self._output]}


def one_output_graph(model: Any, output: str, example: Mapping[str, Array], length: Dimension | None) -> Graph:
    axes = {1: _torch_dimension(length)} if length else None
    named = type(type(model).__name__, (_OneOutput,), {})  # Errors then name the user's model.
    feeds = {name: torch.tensor(x) for name, x in example.items()}
    graph = graph_from_torch(named(model, output).eval(), (feeds,), dynamic_shapes=(dict.fromkeys(feeds, axes),))
    graph = specialize(graph, dict.fromkeys(dynamic_dimensions(graph), length) if length else {})
    return dataclasses.replace(graph, inputs=dict(zip(feeds, graph.inputs.values(), strict=True)))


def _torch_dimension(length: Dimension) -> Any:
    if (length.min_size or 0) <= 2:
        # torch.export assumes that a dynamic size is at least 2, but its programs also run at 1.
        return torch.export.Dim(length.name, min=2, max=length.max_size)
    # Audio has a least length because strided convolutions shorten it. After those, torch.export cannot prove even that
    # a size divides its own multiple. With this hint it assumes what it cannot prove, so the caller checks the graph.
    return torch.export.Dim.DYNAMIC(min=length.min_size, max=length.max_size)
