"""A model that gives its result in one pass, from PyTorch's weights or from an ONNX file."""

from __future__ import annotations

import abc
import dataclasses
import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import NotSupportedError, listed
from .._graph.data_types import Array
from .._graph.nodes import Graph
from .._graph.sizes import Dimension
from .onnx_file import OnnxFile
from .pretrained import load_torch_model, weights_file
from .repository import Repository


class Network(abc.ABC):
    origin: str  # The file of its weights.

    @abc.abstractmethod
    def inputs(self, usual: Collection[str], possible: Collection[str]) -> list[str]:
        """Which of the `possible` inputs to feed: those that it must have, or else the `usual` ones that it takes."""

    @abc.abstractmethod
    def graph(self, example: Mapping[str, Array], length: Dimension | None = None) -> Graph:
        """A graph for feeds like these, with one output. If there is a `length`, it is their second axis."""

    @abc.abstractmethod
    def run(self, feeds: Mapping[str, Array]) -> Array:
        """The output of the original model."""


def open_network(
    repository: Repository, auto_class: str, outputs: Sequence[str], unused: Collection[str] = ()
) -> Network:
    """`outputs` has transformers' name for the output that is wanted, and then others that an ONNX file may give it."""
    if (name := weights_file(repository, "model.onnx")).endswith(".onnx"):
        return _OnnxNetwork(OnnxFile(repository, name), outputs)
    return _TorchNetwork(name, load_torch_model(repository, auto_class, unused), outputs[0])


class _OnnxNetwork(Network):
    def __init__(self, file: OnnxFile, outputs: Sequence[str]) -> None:
        if not (found := [name for name in outputs if name in file.outputs]):
            raise NotSupportedError(
                f"{file.name} has no output {outputs[0]!r} for this task, only {listed(file.outputs)}"
            )
        self.origin, self._file, self._output = file.name, file, found[0]

    def inputs(self, usual: Collection[str], possible: Collection[str]) -> list[str]:
        return [name for name in possible if name in self._file.inputs]

    def graph(self, example: Mapping[str, Array], length: Dimension | None = None) -> Graph:
        graph = self._file.graph({name: (1, length) if length else x.shape for name, x in example.items()})
        return dataclasses.replace(graph, outputs={self._output: graph.outputs[self._output]})

    def run(self, feeds: Mapping[str, Array]) -> Array:
        return self._file.run(feeds)[self._output].astype(np.float32)


class _TorchNetwork(Network):
    def __init__(self, origin: str, model: Any, output: str) -> None:
        self.origin, self._model, self._output = origin, model, output
        model.config.use_cache = False

    def inputs(self, usual: Collection[str], possible: Collection[str]) -> list[str]:
        return [x for x in possible if x in usual and x in inspect.signature(self._model.forward).parameters]

    def graph(self, example: Mapping[str, Array], length: Dimension | None = None) -> Graph:
        from .torch_graphs import one_output_graph

        return one_output_graph(self._model, self._output, example, length)

    def run(self, feeds: Mapping[str, Array]) -> Array:
        import torch

        output: Array = self._model(**{name: torch.tensor(x) for name, x in feeds.items()})[self._output].numpy()
        return output
