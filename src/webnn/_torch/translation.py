"""From an exported program to a graph, by way of an ONNX model that is never serialized."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.utils import _pytree as pytree

from .._errors import NotSupportedError, ValidationError, abridged
from .._graph.data_types import Array
from .._graph.descriptor import parse_descriptor
from .._graph.nodes import Graph
from ..onnx._foreign import Foreign
from ..onnx._importer import Importer
from ..onnx._load import as_graph
from ..onnx._model import Model, model_with_weights
from ..onnx._tensor import DATA_TYPES, ImportBuilder, Unsupported
from .failures import inexpressible, module_path, translation_failure, type_advice
from .shapes import InputShapes
from .substitutes import with_substitutes

_OPSET = 20


def translate(name: str, program: ExportedProgram, input_names: Sequence[str], output_names: Sequence[str]) -> Graph:
    """The names are those of the tensors that the program takes and returns, in its order."""
    examples = dict(zip(input_names, _examples(name, program), strict=True))
    try:
        # The exporter's optimizer is off: the importer folds constants, and the passes do the rest.
        exported = torch.onnx.export(
            with_substitutes(_returning_tensors(program)), opset_version=_OPSET, optimize=False, verbose=False
        )
    except torch.onnx.OnnxExporterError as error:
        raise translation_failure(name, error) from error
    _refuse_mutation(name, exported.exported_program)
    origins = _label_nodes(exported.model)
    model, b = _as_model(name, exported.model), ImportBuilder()
    shapes = InputShapes(name, program, examples)
    b.dimensions.update(shapes.dimensions)
    inputs, declared = {}, model.proto.graph.input
    for key, info in zip(examples, declared, strict=True):
        element = info.type.tensor_type.elem_type
        if element not in DATA_TYPES or examples[key].is_complex():
            dtype = examples[key].dtype
            raise NotSupportedError(f"{name}: the argument {key} is {dtype}, which WebNN lacks{type_advice([dtype])}")
        try:
            parse_descriptor(shapes.shapes[key], DATA_TYPES[element])
        except ValidationError as error:
            raise NotSupportedError(f"{name}: the argument {key} cannot be a tensor of WebNN: {error}") from None
        inputs[key] = b.computed(element, shapes.shapes[key])
    importer = Importer(model, b)
    scope = importer.scope(model.proto.graph, {info.name: x for info, x in zip(declared, inputs.values(), strict=True)})
    if foreign := [entry for entry in scope.entries if isinstance(entry, Foreign)]:
        raise inexpressible(name, [(origins.get(x.node.name), x.reason.split(": ", 1)[-1]) for x in foreign])
    for info, key in zip(model.proto.graph.output, output_names, strict=True):
        info.name = key
    try:
        return as_graph(importer, scope, inputs, {key: x.value for key, x in inputs.items()})
    except Unsupported as reason:
        raise NotSupportedError(f"{name} returns what cannot be a tensor of WebNN: {reason}") from None


def _examples(name: str, program: ExportedProgram) -> list[Any]:
    """The fake tensors that stand for the program's arguments."""
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    given = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    for argument in given:
        if not isinstance(argument, TensorArgument | ConstantArgument):
            raise NotSupportedError(f"{name}: the argument {argument.name} varies but is no tensor; make it a tensor")
    return [nodes[argument.name].meta["val"] for argument in given if isinstance(argument, TensorArgument)]


def _returning_tensors(program: ExportedProgram) -> ExportedProgram:
    """The program without the constants in its result, on which the ONNX exporter fails."""
    signature, (root, *calls) = program.graph_signature, program.module_call_graph
    kept = [at for at, spec in enumerate(signature.output_specs) if not isinstance(spec.arg, ConstantArgument)]
    if len(kept) == len(signature.output_specs):
        return program
    graph = copy.deepcopy(program.graph)
    output = graph.output_node()
    output.args = (tuple(output.args[0][at] for at in kept),)
    specs = [signature.output_specs[at] for at in kept]
    structure = pytree.tree_structure(tuple(0 for spec in specs if spec.kind == OutputKind.USER_OUTPUT))
    root = dataclasses.replace(root, signature=dataclasses.replace(root.signature, out_spec=structure))
    return ExportedProgram(
        program.graph_module,
        graph,
        dataclasses.replace(signature, output_specs=specs),
        program.state_dict,
        program.range_constraints,
        [root, *calls],
        program.example_inputs,
        program.constants,
        verifiers=program.verifiers,
    )


def _refuse_mutation(name: str, functional: ExportedProgram) -> None:
    """The ONNX exporter silently drops a write to an argument or a buffer."""
    if written := [x.target for x in functional.graph_signature.output_specs if x.kind != OutputKind.USER_OUTPUT]:
        raise NotSupportedError(
            f"{name} writes to {', '.join(abridged(written, 3))}, but a graph only returns results. If it is in "
            "training mode, call eval() on it; otherwise return the new values, and write to a clone() of an argument"
        )


def _label_nodes(model: ir.Model) -> dict[str, torch.fx.Node]:
    """Name each node after its module and its ATen node, and return those ATen nodes by the new names."""
    origins = {}
    for index, node in enumerate(model.graph):
        if origin := node.meta.get("node"):
            label = "/".join(filter(None, [module_path(origin), origin.name]))
            node.name = f"{label}.{index}" if label in origins else label
            origins[node.name] = origin
    return origins


def _as_model(name: str, model: ir.Model) -> Model:
    """The weights stay outside the protobuf, which holds at most 2 GB. Tied weights become one, and unused ones go."""
    InlinePass()(model)
    weights: dict[str, Array] = {}
    first: dict[object, ir.Value] = {}
    for key, value in list(model.graph.initializers.items()):
        del model.graph.initializers[key]
        if not value.uses() and not value.is_graph_output():
            continue
        array = _values(name, key, value)
        same = first.setdefault((array.ctypes.data, array.shape, array.strides, array.dtype), value)
        if same is value or value.is_graph_output():
            weights[key] = array
        else:
            ir.convenience.replace_all_uses_with(value, same)
    for node in model.graph:
        node.metadata_props.clear()  # The stack traces are most of the protobuf.
    return model_with_weights(name, ir.to_proto(model), weights)


def _values(name: str, key: str, value: Any) -> Array:
    try:
        return np.asarray(value.const_value.numpy())
    except (RuntimeError, TypeError) as error:
        raise NotSupportedError(f"{name}: the values of {key} cannot be read: {error}") from None
