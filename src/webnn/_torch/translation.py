"""From an exported program to a graph, by way of an ONNX model that is never serialized."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.utils import _pytree as pytree

from .._errors import NotSupportedError, ValidationError
from .._graph.descriptor import parse_descriptor
from .._graph.nodes import Graph
from .._graph.sizes import Shape
from ..onnx._foreign import Foreign
from ..onnx._importer import Importer
from ..onnx._load import as_graph
from ..onnx._tensor import DATA_TYPES, ImportBuilder, Tensor, Unsupported
from .attention import scaled_dot_product_attention
from .capture import Captured
from .failures import inexpressible, translation_failure, type_advice
from .guards import keeping_stacks
from .onnx_model import importable
from .refusals import refuse_operators, refuse_results
from .shapes import InputShapes
from .substitutes import with_substitutes

_OPSET = 20  # The first with Gelu. Later ones add attention and normalizations, which the passes find anyway.
_TRANSLATIONS = {torch.ops.aten.scaled_dot_product_attention.default: scaled_dot_product_attention}


def translate(captured: Captured, input_names: Sequence[str], output_names: Sequence[str]) -> Graph:
    """The names are those of the tensors that the program takes and returns, in its order."""
    name, program = captured.name, captured.program
    examples = dict(zip(input_names, _examples(name, program), strict=True))
    try:
        # With gradients, the exporter's steps may disagree on the strides that attention gives, and fail.
        with torch.no_grad(), keeping_stacks():
            exported = torch.onnx.export(
                with_substitutes(_returning_tensors(program)),
                opset_version=_OPSET,
                custom_translation_table=_TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise translation_failure(name, error) from error
    refuse_results(name, exported.exported_program)
    refuse_operators(name, exported.exported_program.graph)
    model, origins = importable(name, exported.model, exported.exported_program.graph)
    shapes, b, source = InputShapes(captured, examples), ImportBuilder(), model.proto.graph
    b.dimensions.update(shapes.dimensions)
    inputs = {
        key: _input(b, f"{name}: the argument {key}", example, info.type.tensor_type.elem_type, shapes.shapes[key])
        for (key, example), info in zip(examples.items(), source.input, strict=True)
    }
    importer = Importer(model, b)
    try:
        scope = importer.scope(source, {info.name: x for info, x in zip(source.input, inputs.values(), strict=True)})
    except NotSupportedError as error:  # The engine cannot run the node either, so the import could not go on.
        raise inexpressible(name, [(origins.get(b.label), str(error))]) from None
    if foreign := [entry for entry in scope.entries if isinstance(entry, Foreign)]:
        raise inexpressible(name, [(origins.get(x.node.name), x.reason.split(": ", 1)[-1]) for x in foreign])
    for info, key in zip(source.output, output_names, strict=True):
        info.name = key
    try:
        b.begin("input shapes")
        for condition, complaint in shapes.conditions:
            b.assume(condition, complaint)
        scope.results = [b.adopt(b.checked(x)) for x in scope.results]
        scope.entries, b.entries = scope.entries + b.entries, []
        return as_graph(importer, scope, inputs, {key: x.value for key, x in inputs.items()})
    except Unsupported as reason:
        raise NotSupportedError(f"{name} returns what cannot be a tensor of WebNN: {reason}") from None


def _input(b: ImportBuilder, what: str, example: torch.Tensor, element: int, shape: Shape) -> Tensor:
    if element not in DATA_TYPES or example.is_complex():
        raise NotSupportedError(f"{what} is {example.dtype}, which WebNN lacks{type_advice([example.dtype])}")
    try:
        parse_descriptor(shape, DATA_TYPES[element])
    except ValidationError as error:
        raise NotSupportedError(f"{what} cannot be a tensor of WebNN: {error}") from None
    return b.computed(element, shape)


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
