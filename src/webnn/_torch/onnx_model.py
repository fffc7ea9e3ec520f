"""Making the ONNX exporter's model ready for the importer.

The exporter's own optimizer is not used. The importer folds constants and the passes do the rest, in less time and
without copying weights.
"""

from __future__ import annotations

import ast
import collections
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass

from .._errors import NotSupportedError
from .._graph.data_types import Array
from ..onnx._model import Model, model_with_weights
from .failures import module_path


def importable(name: str, model: ir.Model, source: torch.fx.Graph) -> tuple[Model, dict[str, torch.fx.Node]]:
    """The model, and for the name of each of its nodes the ATen node of `source` that it came from."""
    InlinePass()(model)
    origins = _label_nodes(model.graph, source)
    for node in list(model.graph):
        if node.op_type == "SplitToSequence":
            _split_to_tensors(node, origins[node.name].meta["val"])
        elif node.op_type == "Add" and node.outputs[0].dtype == ir.DataType.BOOL:
            node.op_type = "Or"
        elif node.op_type == "Concat" and (kept := [x for x in node.inputs if x.shape != (0,)]):
            node.resize_inputs(len(kept))  # PyTorch skips a tensor of shape [0], whatever the rank of the others.
            for at, value in enumerate(kept):
                node.replace_input_with(at, value)
    weights = _take_weights(name, model.graph)
    return model_with_weights(name, ir.to_proto(model), weights), origins


def _label_nodes(graph: ir.Graph, source: torch.fx.Graph) -> dict[str, torch.fx.Node]:
    """Name each node after its module and its ATen node, which is what listings and profiles then show."""
    by_name, origins, counts = {node.name: node for node in source.nodes}, {}, collections.Counter[str]()
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "['']"))
        if origin := by_name.get(scopes[-1]):
            label = "/".join(filter(None, [module_path(origin), origin.name]))
            node.name = f"{label}.{counts[label]}" if counts[label] else label
            origins[node.name] = origin
            counts[label] += 1
        node.metadata_props.clear()  # The stack traces would be most of the protobuf.
    return origins


def _split_to_tensors(node: ir.Node, parts: list[Any]) -> None:
    """WebNN has no sequences. Tracing fixed the number of parts, so each one that is read becomes a Slice."""
    (whole, sizes), tape = node.inputs, ir.tape.Tape()

    def vector(number: int) -> ir.Value:
        return tape.op("Constant", [], {"value_ints": [number]})

    axes, ends = vector(node.attributes["axis"].value), [vector(0)]
    lengths = tape.op("Expand", [sizes, vector(len(parts))])  # One number stands for all the parts.
    for at in range(len(parts)):
        ends.append(tape.op("Add", [ends[-1], tape.op("Gather", [lengths, vector(at)])]))
    for reader in node.outputs[0].consumers():
        if reader.op_type == "SequenceAt":
            at = ir.convenience.get_const_tensor(reader.inputs[1]).numpy().item() % len(parts)
            reader.op_type = "Identity"
            reader.resize_inputs(1)
            reader.replace_input_with(0, tape.op("Slice", [whole, ends[at], ends[at + 1], axes]))
    for at, new in enumerate(tape.nodes):
        new.name = new.outputs[0].name = f"{node.name}.part{at}"
    node.graph.insert_before(node, tape.nodes)


def _take_weights(name: str, graph: ir.Graph) -> dict[str, Array]:
    """Take the initializers out, since a protobuf holds at most 2 GB. Tied weights become one, and unused ones go."""
    weights: dict[str, Array] = {}
    first: dict[object, ir.Value] = {}
    for key, value in list(graph.initializers.items()):
        del graph.initializers[key]
        if not value.uses() and not value.is_graph_output():
            continue
        try:
            array = np.asarray(value.const_value.numpy())
        except (RuntimeError, TypeError) as error:
            raise NotSupportedError(f"{name}: the values of {key} cannot be read: {error}") from None
        same = first.setdefault((array.ctypes.data, array.shape, array.strides, array.dtype), value)
        if same is value or value.is_graph_output():
            weights[key] = array
        else:
            ir.convenience.replace_all_uses_with(value, same)
    return weights
