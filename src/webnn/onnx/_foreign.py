"""Nodes that WebNN cannot express, and running them on ONNX Runtime's CPU provider."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from .._backends.base import Backend, EngineError, cause
from .._backends.ort.fallback import Fallback
from .._backends.ort.values import NATIVE_ELEMENTS
from .._backends.thread_pools import ThreadPools
from .._errors import NotSupportedError, OperationError, abridged
from .._formats.onnx.emitter import add_initializer
from .._graph.data_types import Array, pack
from .._graph.sizes import Dimension
from ._model import Model
from ._protos import ENGINE_OPSETS, domain_of, local_names, stored_tensors, subgraphs
from ._tensor import DATA_TYPES, Tensor

_PASSED_AS_IS = {0, TensorProto.STRING, *NATIVE_ELEMENTS}
_LAST_IR_VERSION = 11  # Later ones only add types, and the engine refuses a version that it does not know.


@dataclass(eq=False)
class Scope:
    """A graph after import: WebNN nodes and foreign ones in order, and the values that it returns."""

    entries: list[Any]
    results: list[Tensor]
    names: list[str]  # Of the ONNX nodes that became WebNN nodes, or were folded away.

    def needs(self) -> list[Hashable]:
        return [key for tensor in self.results for key in tensor.needs()]


@dataclass(eq=False)
class Foreign:
    """One node for the fallback."""

    node: onnx.NodeProto
    name: str
    reason: str
    inputs: dict[str, Tensor]  # With those that its subgraphs capture.
    outputs: dict[str, Tensor] = field(default_factory=dict)
    # The dimensions that get their size from its outputs: each with the output and axis that give the size.
    dimensions: dict[Dimension, tuple[Tensor, int]] = field(default_factory=dict)
    branches: tuple[Scope, Scope] | None = None  # For an If, which we run ourselves: then, and else.

    @property
    def condition(self) -> Tensor:
        return self.inputs[self.node.input[0]]

    def needs(self) -> set[Hashable]:
        """For an If, that is only its condition, since its branches are partitioned separately."""
        read = [self.condition] if self.branches else self.inputs.values()
        return {key for tensor in read for key in tensor.needs()}

    def provides(self) -> set[Hashable]:
        return {*(tensor.key for tensor in self.outputs.values()), *self.dimensions}


class ForeignModel:
    """Some foreign nodes as an ONNX model of their own. Its names are generated, since scopes may reuse the model's."""

    def __init__(self, source: Model, nodes: Sequence[Foreign], results: Iterable[Tensor]) -> None:
        self.proto = onnx.ModelProto(ir_version=min(max(source.proto.ir_version, 4), _LAST_IR_VERSION))
        self.proto.graph.name = "fallback"
        self.inputs: dict[str, Tensor] = {}
        self.weights: dict[str, Array] = {}
        self.origins: dict[str, str] = {}
        self._names: dict[Tensor, str] = {}
        domains: set[str] = set()
        for foreign in nodes:
            renamed = {name: self._input(tensor) for name, tensor in foreign.inputs.items()}
            renamed |= {name: self._name(tensor) for name, tensor in foreign.outputs.items()}
            node = self.proto.graph.node.add()
            node.CopyFrom(foreign.node)
            _detach(node, renamed, source, domains)
            node.name = f"v{len(self.origins)}"
            self.origins[node.name] = f"{node.op_type} {foreign.name!r}"
        used = {domain: version for domain, version in source.opsets.items() if domain in domains or not domain}
        self.proto.opset_import.extend(helper.make_opsetid(*entry) for entry in used.items())
        self.custom_operators = None if domains <= ENGINE_OPSETS.keys() else source.custom_operators
        self.outputs = {self._names[tensor]: tensor for tensor in results}
        self.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.outputs)

    def _name(self, tensor: Tensor) -> str:
        return self._names.setdefault(tensor, f"webnn_{len(self._names)}")

    def _input(self, tensor: Tensor) -> str:
        if tensor in self._names:
            return self._names[tensor]
        name, graph = self._name(tensor), self.proto.graph
        if tensor.proto is not None:
            graph.initializer.append(tensor.proto)
            graph.initializer[-1].name = name
        elif tensor.items:
            graph.node.append(helper.make_node("SequenceConstruct", list(map(self._input, tensor.items)), [name]))
        elif tensor.items is not None:
            element = tensor.type_proto().sequence_type.elem_type.tensor_type.elem_type
            graph.node.append(helper.make_node("SequenceEmpty", [], [name], dtype=element))
        elif tensor.data is not None and not tensor.symbolic:
            stored = pack(np.require(tensor.data, requirements="C"), DATA_TYPES.get(tensor.element, "uint8"))
            add_initializer(graph, self.weights, name, tensor.element, tensor.data.shape, stored)
        else:
            graph.input.add(name=name, type=tensor.type_proto())
            self.inputs[name] = tensor
        return name


def _detach(node: onnx.NodeProto, renamed: Mapping[str, str], source: Model, domains: set[str]) -> None:
    """Rename a node's values, down into its subgraphs, and bring in the external data that it refers to."""
    node.domain = domain_of(node)
    domains.add(node.domain)
    for names in (node.input, node.output):
        names[:] = [renamed.get(name, name) for name in names]
    for tensor in stored_tensors(node):  # The engine would look for the data in the working directory.
        source.embed(tensor)
    for graph in subgraphs(node):
        local = local_names(graph)
        outer = {old: new for old, new in renamed.items() if old not in local}
        for child in graph.node:
            _detach(child, outer, source, domains)
        for info in graph.output:
            info.name = outer.get(info.name, info.name)


class ForeignSession:
    """A foreign model, compiled wherever the back end's engine runs. With no back end, that is in this process."""

    def __init__(self, model: ForeignModel, backend: Backend | None, pools: ThreadPools | None = None) -> None:
        self.inputs, self.outputs = model.inputs, model.outputs
        self.expect(x.element for x in (*self.inputs.values(), *self.outputs.values()))
        arguments = model.proto, model.weights, model.origins, pools, model.custom_operators
        try:
            self.fallback = backend.host(Fallback, *arguments) if backend else Fallback(*arguments)
        except (EngineError, MemoryError) as error:
            shown = ", ".join(abridged(list(model.origins.values()), 3))
            reason = cause(error).removeprefix(f"{shown}: ")
            raise NotSupportedError(f"neither WebNN nor the fallback can run {shown}: {reason}") from error

    def expect(self, elements: Iterable[int]) -> None:
        """Give the element types of the inputs and outputs, which decide how values are passed to the engine."""
        self._as_bytes = not _PASSED_AS_IS.issuperset(elements)

    def run(self, values: Iterable[Any]) -> list[Any]:
        try:
            return self.fallback.run(dict(zip(self.inputs, values, strict=True)), self._as_bytes)
        except Exception as error:
            raise OperationError(f"run: {cause(error)}") from error

    def interrupt(self) -> None:
        with contextlib.suppress(EngineError):  # Its process has ended, and so has the run.
            self.fallback.interrupt()

    def output_types(self) -> list[onnx.TypeProto]:
        return [_parse_type(text, shape or None) for text, shape in self.fallback.outputs()]


def infer_types(source: Model, foreign: Foreign, backend: Backend | None) -> list[onnx.TypeProto]:
    """The types of a foreign node's outputs: from ONNX's inference, or for a vendor's operator from the engine's."""
    model = ForeignModel(source, [foreign], foreign.outputs.values())
    found = onnx_inferred_types(model)
    if model.outputs.keys() <= found.keys():
        return [found[name] for name in model.outputs]
    return ForeignSession(model, backend).output_types()


def onnx_inferred_types(model: ForeignModel) -> dict[str, onnx.TypeProto]:
    """The types that ONNX's own inference finds, by name. It computes no values."""
    try:
        inferred = onnx.shape_inference.infer_shapes(model.proto).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    return {info.name: info.type for info in (*inferred.output, *inferred.value_info) if _is_whole(info.type)}


def _is_whole(type: onnx.TypeProto) -> bool:
    kind = type.WhichOneof("value")
    return kind is not None and (kind != "tensor_type" or type.tensor_type.elem_type != 0)


def _parse_type(text: str, shape: Sequence[int | str | None] | None = None) -> onnx.TypeProto:
    """Read the engine's `seq(tensor(float))`. It shows an unknown rank as it shows a scalar, so neither is trusted."""
    kind, inner = re.split(r"\(", text.removesuffix(")"), maxsplit=1)
    if kind == "tensor":
        return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), shape)
    if kind == "map":
        key, value = inner.split(",", 1)
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), _parse_type(value.strip()))
    return (helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto)(_parse_type(inner))
